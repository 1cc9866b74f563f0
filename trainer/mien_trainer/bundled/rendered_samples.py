"""Synthetic samples: single frames with true actions, neutral sequences, and prototypical expressions."""

from collections.abc import Callable
from functools import partial

import numpy as np

from mien.features import FeaturePool
from mien.landmarks import Aligner
from mien_trainer.augmentation import AnnotatedFace, mirror_face
from mien_trainer.bundled.action_labels import convert_blendshapes
from mien_trainer.bundled.face_samples import (
    LABELS,
    ExtractionResources,
    FaceSamples,
    SampleExtractor,
    encode_label,
)
from mien_trainer.render import EXPRESSIONS, Cue, Pose, Rig, Subject, draw_subject, film, load_kit
from mien_trainer.stages import StageContext

# A subject is a seed. The benchmarks and the demo use others.
ACTION_SUBJECTS, SEQUENCE_SUBJECTS = range(5000, 5200), range(10_000, 10_100)
EXPRESSION_SUBJECTS = range(11_000, 11_150)
IMAGES_PER_SUBJECT, IMAGE_VARIANT_COUNT = 24, 3
SEQUENCE_FPS, IMAGE_SIZE = 10, (112, 112)
SUBJECTS_PER_JOB = 25
# Blendshapes at full intensity, with the probability of each. A star stands for a random side.
_MOVEMENTS = (
    (0.06, {"eyeBlink_*": 1.0}), (0.08, {"eyeBlink": 1.0}), (0.1, {"eyeSquint": 0.9}), (0.12, {"eyeWide": 1.0}),
    (0.14, {"browInnerUp": 1.0, "browOuterUp": 1.0}), (0.05, {"browInnerUp": 1.0}),
    (0.05, {"browOuterUp_*": 1.0}), (0.1, {"browDown": 1.0}), (0.08, {"cheekSquint": 1.0}),
    (0.07, {"noseSneer": 1.0}), (0.03, {"noseSneer_*": 1.0}), (0.08, {"cheekPuff": 1.0}),
    (0.14, {"jawOpen": 0.9}), (0.08, {"mouthPucker": 1.0}), (0.08, {"mouthFrown": 1.0}),
    (0.08, {"mouthSmile": 1.0}), (0.04, {"mouthSmile_*": 1.0}), (0.04, {"mouthFunnel": 1.0}),
    (0.06, {"mouthUpperUp": 1.0}), (0.05, {"mouthLowerDown": 1.0}),
    (0.04, {"mouthLeft": 1.0}), (0.04, {"mouthRight": 1.0}), (0.02, {"jawLeft": 1.0}), (0.02, {"jawRight": 1.0}),
)  # fmt: skip

type _SubjectRenderer = Callable[[SampleExtractor, Subject, int], None]


def render_action_samples(context: StageContext, aligner: Aligner, pool: FeaturePool) -> FaceSamples:
    return _render_samples(context, aligner, pool, ACTION_SUBJECTS, _add_images)


def render_sequence_samples(context: StageContext, aligner: Aligner, pool: FeaturePool) -> FaceSamples:
    return _render_samples(context, aligner, pool, SEQUENCE_SUBJECTS, _add_sequence)


def render_expression_samples(context: StageContext, aligner: Aligner, pool: FeaturePool) -> FaceSamples:
    return _render_samples(context, aligner, pool, EXPRESSION_SUBJECTS, _add_expressions)


def _render_samples(
    context: StageContext, aligner: Aligner, pool: FeaturePool, seeds: range, add_samples: _SubjectRenderer
) -> FaceSamples:
    resources = ExtractionResources.load(context.data_directory, aligner, pool, context.seed)
    render = partial(
        _render_subjects, resources, load_kit(context.data_directory / "ict_facekit.npz"), add_samples
    )
    jobs = [seeds[start : start + SUBJECTS_PER_JOB] for start in range(0, len(seeds), SUBJECTS_PER_JOB)]
    return FaceSamples.concatenate(context.workers.map(render, jobs, "Rendering heads"))


def _render_subjects(
    resources: ExtractionResources, rig: Rig, add_samples: _SubjectRenderer, seeds: range
) -> FaceSamples:
    extractor = SampleExtractor(resources, [seeds.start])
    for seed in seeds:
        add_samples(extractor, draw_subject(rig, seed), seed)
    return extractor.collect_samples()


def _add_images(extractor: SampleExtractor, subject: Subject, subject_seed: int) -> None:
    rng = extractor.rng
    for index in range(IMAGES_PER_SUBJECT):
        source = subject_seed * IMAGES_PER_SUBJECT + index
        (frame,) = film(
            subject,
            [sample_cue(rng)],
            seed=source,
            fps=1,
            size=IMAGE_SIZE,
            face_px=rng.uniform(55, 75),
            blinks=False,
        )
        original, (actions,) = (
            AnnotatedFace(frame.image, frame.landmarks),
            convert_blendshapes(frame.weights[None]),
        )
        for variant in range(IMAGE_VARIANT_COUNT):
            face = mirror_face(original) if variant % 2 else original
            extractor.add_sample(
                face if variant < 2 else extractor.augment_face(face), source, variant, actions=actions
            )


def sample_cue(rng: np.random.Generator) -> Cue:
    shapes: dict[str, float] = {}
    for probability, weights in _MOVEMENTS:
        if rng.random() < probability:
            side, intensity = rng.choice(("L", "R")), min(1, rng.uniform(0.3, 1.6))
            shapes |= {name.replace("*", side): intensity * weight for name, weight in weights.items()}
    label = str(rng.choice(list(EXPRESSIONS))) if rng.random() < 0.25 else LABELS[0]
    gaze_yaw_deg, gaze_pitch_deg = rng.normal((0, -4), (15, 12)).tolist()
    pose = Pose(*rng.normal(0, (16, 10, 6)).tolist())
    speech, gaze_deg = rng.random() < 0.2, (gaze_yaw_deg, gaze_pitch_deg)
    return Cue(label, 1, rng.uniform(0.3, 1), speech, pose, gaze_deg=gaze_deg, shapes=shapes)


def _add_sequence(extractor: SampleExtractor, subject: Subject, subject_seed: int) -> None:
    script = _sample_script(extractor.rng)
    for frame in film(subject, script, seed=subject_seed, fps=SEQUENCE_FPS, size=IMAGE_SIZE, face_px=64):
        face = AnnotatedFace(frame.image, frame.landmarks)
        extractor.add_sample(face, subject_seed, 0, time_s=frame.time_s, votes=encode_label(LABELS[0]))


def _add_expressions(extractor: SampleExtractor, subject: Subject, subject_seed: int) -> None:
    """Add a sequence of one frame for each label, the neutral one first."""
    rng = extractor.rng
    pose = Pose(*rng.normal(0, (14, 7, 4)).tolist())
    script = [Cue(label, 1, rng.uniform(0.6, 1), pose=pose, onset_s=0.1) for label in LABELS]
    frames = film(subject, script, seed=subject_seed, fps=2, size=IMAGE_SIZE, face_px=72, blinks=False)
    for label, frame in zip(LABELS, list(frames)[1::2], strict=True):
        face = AnnotatedFace(frame.image, frame.landmarks)
        extractor.add_sample(face, subject_seed, 0, time_s=frame.time_s, votes=encode_label(label))


def _sample_script(rng: np.random.Generator) -> list[Cue]:
    """A neutral face speaks, looks down and turns three times."""
    neutral, angles_deg = LABELS[0], rng.normal(0, (14, 7, 4))
    pose, turns_deg = Pose(*angles_deg.tolist()), rng.normal(angles_deg, (22, 16, 4), (3, 3)).clip(-50, 50)
    return [
        Cue(neutral, 0.5, pose=pose),
        Cue(neutral, 2, speech=True, pose=pose),
        Cue(neutral, 0.5, pose=pose, gaze_deg=(0, -30), onset_s=0.15),
        *(Cue(neutral, 0.6, pose=Pose(*turn_deg)) for turn_deg in turns_deg.tolist()),
    ]
