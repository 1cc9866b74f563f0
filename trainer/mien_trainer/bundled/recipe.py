"""The stages of the bundled model, and the record of what each component was trained on."""

from pathlib import Path

from mien import Model
from mien.features import FeaturePool
from mien_export.provenance import COMPONENT_NAMES, set_components
from mien_trainer.bundled import (
    aligner,
    appearance,
    detector,
    expressions,
    eyes,
    gestures,
    occlusion,
    verifier,
)
from mien_trainer.bundled.feature_pool import build_pool
from mien_trainer.parallel import Workers
from mien_trainer.stages import Stage, StageRunner

# Each stage comes after its upstream stages. One that is named after a field of `Model` builds that component.
STAGES = (
    aligner.STAGE,
    Stage(
        "feature_set",
        lambda context, aligner: build_pool(context.data_directory, aligner),
        FeaturePool,
        data_patterns=("fairface.zip", "ferplus.zip"),
        upstream=("aligner",),
    ),
    detector.STAGE,
    verifier.STAGE,
    occlusion.STAGE,
    appearance.STAGE,
    *expressions.STAGES,
    *eyes.STAGES,
    *gestures.STAGES,
)

DATASET_NAMES = {
    "ferplus.zip": "FER2013 with FER+ votes",
    "fairface.zip": "FairFace",
    "portraits.zip": "public-domain and CC0 portraits",
    "pedfe.zip": "PEDFE",
    "talking/grid_*.mp4": "GRID",
    "ict_facekit.npz": "synthetic heads from ICT-FaceKit",
    "backgrounds.zip": "backgrounds (Open Images, flower photos, Grocery Store)",
    "actions.npz": "model-labelled actions (MediaPipe)",
    "pedfe_actions.npz": "model-labelled actions (MediaPipe)",
}


def create_runner(
    data_directory: Path | str, cache_directory: Path | str, seed: int = 0, jobs: int = -1
) -> StageRunner:
    return StageRunner(STAGES, Path(data_directory), Path(cache_directory), seed, Workers(jobs))


def assemble_model(runner: StageRunner) -> Model:
    """Return the model made of the cached results of `runner`."""
    model = Model(
        provenance={
            "command": f"python -m mien_trainer.bundled DATA --seed {runner.seed}",
            "terms": "see docs/model-card.md and CREDITS.md",
        }
    )
    for name in (stage.name for stage in runner.stages if stage.name in COMPONENT_NAMES):
        patterns = _collect_data_patterns(runner, name)
        datasets = dict.fromkeys(DATASET_NAMES.get(pattern, pattern) for pattern in patterns)
        model = set_components(model, "; ".join(datasets), **{name: runner.load_result(name)})
    return model


def _collect_data_patterns(runner: StageRunner, name: str) -> list[str]:
    """Return the data of a stage and of its intermediate stages. Upstream components have their own records."""
    stage = runner.get_stage(name)
    intermediates = (upstream for upstream in stage.upstream if upstream not in COMPONENT_NAMES)
    inherited = (
        pattern for upstream in intermediates for pattern in _collect_data_patterns(runner, upstream)
    )
    return [*stage.data_patterns, *inherited]
