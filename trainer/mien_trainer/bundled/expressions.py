"""The stages of the bundled action regressor and expression classifier."""

from collections.abc import Collection
from functools import partial

import numpy as np

from mien.actions import ActionRegressor
from mien.expression import Classifier
from mien.occlusion import OcclusionClassifier
from mien_trainer.bundled import (
    clip_samples,
    expression_network,
    nuisance_samples,
    pedfe,
    photo_samples,
    rendered_samples,
)
from mien_trainer.bundled.expression_data import build_expression_data
from mien_trainer.bundled.expression_filter import CONFIRMATION_EVIDENCE_S, require_confirmation
from mien_trainer.bundled.expression_model import CONFIG, ExpressionModel, train_expression_model
from mien_trainer.bundled.expression_network import PhotoNetwork, train_photo_network
from mien_trainer.bundled.face_samples import AUGMENTATION_DATA_PATTERNS, FaceSamples
from mien_trainer.stages import Stage, StageContext

SAMPLE_STAGES = tuple(
    Stage(
        name,
        extract,
        FaceSamples,
        (*patterns, *AUGMENTATION_DATA_PATTERNS),
        ("aligner", "feature_set"),
        version=3,
    )
    for name, extract, patterns in (
        ("grid_samples", clip_samples.extract_grid_samples, (clip_samples.GRID_PATTERN,)),
        ("fairface_samples", photo_samples.extract_fairface_samples, ("fairface.zip", "actions.npz")),
        ("ferplus_samples", photo_samples.extract_ferplus_samples, ("ferplus.zip", "actions.npz")),
        ("nuisance_samples", nuisance_samples.extract_nuisance_samples, ("fairface.zip",)),
        ("pedfe_samples", clip_samples.extract_pedfe_samples, pedfe.DATA_PATTERNS),
        ("rendered_actions", rendered_samples.render_action_samples, ()),
        ("rendered_sequences", rendered_samples.render_sequence_samples, ()),
        ("rendered_expressions", rendered_samples.render_expression_samples, ()),
    )
)
SAMPLE_NAMES = tuple(stage.name for stage in SAMPLE_STAGES)
PHOTO_SAMPLE_NAMES = tuple(expression_network.BATCH_FRACTIONS)


def create_model_stage(held_out_subjects: Collection[str] = ()) -> Stage:
    """Return the only expression stage that learns from the people of PEDFE and GRID, without `held_out_subjects`."""
    return Stage(
        "expression_model",
        partial(_build_model, held_out_subjects),
        ExpressionModel,
        ("pedfe.zip", clip_samples.GRID_PATTERN),
        ("photo_network", *SAMPLE_NAMES),
        (sorted(held_out_subjects), CONFIG),
    )


def _build_photo_network(
    context: StageContext, occlusion_classifier: OcclusionClassifier, *parts: FaceSamples
) -> PhotoNetwork:
    samples = dict(zip(PHOTO_SAMPLE_NAMES, parts, strict=True))
    return train_photo_network(samples, occlusion_classifier, context.seed)


def _build_model(
    held_out_subjects: Collection[str],
    context: StageContext,
    photo_network: PhotoNetwork,
    *parts: FaceSamples,
) -> ExpressionModel:
    samples = dict(zip(SAMPLE_NAMES, parts, strict=True))
    for name, subjects in {
        "pedfe_samples": [clip.subject for clip in pedfe.list_clips(context.data_directory)],
        "grid_samples": [subject for _, subject, _ in clip_samples.list_grid_clips(context.data_directory)],
    }.items():
        is_included = np.array([subject not in held_out_subjects for subject in subjects])
        samples[name] = samples[name].select_rows(is_included[samples[name].sources])
    data = build_expression_data(context.data_directory, samples, photo_network)
    return train_expression_model(photo_network, samples, data, CONFIG, context.seed)


STAGES = (
    *SAMPLE_STAGES,
    Stage(
        "photo_network",
        _build_photo_network,
        PhotoNetwork,
        upstream=("occlusion_classifier", *PHOTO_SAMPLE_NAMES),
        settings=(expression_network.CONFIG, expression_network.COMPONENT_COUNT),
    ),
    create_model_stage(),
    Stage(
        "action_regressor",
        lambda _, model: model.action_regressor,
        ActionRegressor,
        upstream=("expression_model",),
    ),
    Stage(
        "classifier",
        lambda _, model: require_confirmation(model.classifier),
        Classifier,
        upstream=("expression_model",),
        settings=CONFIRMATION_EVIDENCE_S,
    ),
)
