from dataclasses import replace
from types import SimpleNamespace

import pytest

import toys
from mien import Box, ModelError
from mien.detection import Candidate, Verification, Verifier
from mien.detection.verifier import sigmoid
from mien.features import FeatureExtractor
from mien.image import Image
from mien.landmarks import LandmarkFitter
from mien.observation import FaceObserver

MODEL, PIXELS, POOL = toys.create_model(), toys.create_image(), toys.create_pool(5, crop_size=24)


def create_verifier(bias=0.0, alignment_weight=0.0):
    """Its pool is not the classifier's."""
    network = toys.create_verifier_network(0, POOL, 4, bias)
    return replace(Verifier.from_face_logit(), pool=POOL, network=network, alignment_weight=alignment_weight)


def test_the_score_is_the_networks_probability_whatever_pool_the_classifier_reads():
    verifier, box, image = create_verifier(0.3, 0.01), Box(30, 20, 50, 50), Image(PIXELS)
    (face,) = replace(MODEL, verifier=verifier).analyze(PIXELS, [box])
    landmarks, logit = LandmarkFitter(MODEL.aligner).align_multistart(image, box)
    features = FeatureExtractor(POOL).extract_from_image(image, landmarks)
    assert face.score == pytest.approx(
        sigmoid(verifier.network(features[None]).item() + 0.01 * logit), abs=1e-5
    )
    assert face.probabilities == MODEL.analyze(PIXELS, [box])[0].probabilities


def test_the_network_decides_and_no_reported_face_scores_under_a_half():
    scores = [face.score for face in replace(MODEL, verifier=create_verifier(3)).detect(PIXELS)]
    assert scores and min(scores) >= 0.5
    assert replace(MODEL, verifier=create_verifier(-30)).detect(PIXELS) == []


def test_another_detector_keeps_the_network_and_drops_the_stages():
    source = replace(create_verifier(), stage_weights=toys.create_verifier().stage_weights)
    verifier = Verifier.from_face_logit(source)
    assert verifier.network is source.network
    assert verifier.predict([9, 9, -1]) == pytest.approx(sigmoid(-1))


@pytest.mark.parametrize(
    "change",
    [
        {"pool": None},
        {"network": None},
        {"pool": toys.create_pool(boxes=1)},
        {"alignment_weight": float("nan")},
    ],
)
def test_an_inconsistent_verifier_is_refused(change):
    with pytest.raises(ModelError):
        replace(create_verifier(), **change)


class BoxFillingObserver(FaceObserver):
    """Observes a face that fills whatever box it is given."""

    def observe_candidate(self, image, box):
        features = super().observe_candidate(image, box).c_features
        return SimpleNamespace(box=box, alignment_logit=5, c_features=features)


@pytest.mark.parametrize(
    ("second", "is_face"),
    [
        (Box(75, 120, 45, 60), False),
        (Box(110, 110, 100, 100), False),
        (Box(40, 120, 45, 60), True),
        (Box(20, 100, 100, 100), True),
    ],
    ids=["an ear", "a duplicate", "a face behind", "a face beside"],
)
def test_a_second_candidate_on_the_same_head_is_rejected(second, is_face):
    verification = Verification(create_verifier(30), BoxFillingObserver(MODEL.aligner, [POOL]))
    candidates = [Candidate(box, 1, 1) for box in (Box(100, 100, 100, 100), second)]
    assert len(list(verification.verify_candidates(Image(PIXELS), candidates))) == 1 + is_face
