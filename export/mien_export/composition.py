"""Combining the components of several models."""

from dataclasses import replace

from mien.detection import Verifier
from mien.model import Model
from mien_export.binary import to_bytes
from mien_export.provenance import copy_components, set_components


def replace_detector_and_aligner(model: Model, detector_source: Model, aligner_source: Model) -> Model:
    """Return `model` with the detector and the aligner of the two sources, and a verifier that suits them.

    A verifier's stages are fitted to one detector and one aligner, and its network only to that aligner. The record
    of each component's training data is copied with it.
    """
    model = copy_components(copy_components(model, detector_source, "detector"), aligner_source, "aligner")
    for source in (detector_source, aligner_source):
        if _serialize_pair(source) == _serialize_pair(model):
            return copy_components(model, source, "verifier")
    verifier = aligner_source.verifier
    if verifier and verifier.network:
        uncalibrated = replace(aligner_source, verifier=Verifier.from_face_logit(verifier))
        return copy_components(model, uncalibrated, "verifier")
    return set_components(model, "", verifier=None)


def _serialize_pair(model: Model) -> bytes:
    return to_bytes(Model(model.detector, aligner=model.aligner))
