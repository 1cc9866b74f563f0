"""The bundled smile and speech detectors: their training data and their stages."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from mien import Model
from mien.eyes import EYE_ACTION_NAMES
from mien.gesture_model import GestureModel
from mien.gestures.thresholds import SPEECH_SCORE_DELAY_S
from mien.opencv import cv2
from mien.videofile import read_video
from mien_trainer.augmentation import AnnotatedFace, add_gaussian_noise, apply_motion_blur
from mien_trainer.bundled import pedfe
from mien_trainer.bundled.archives import read_archive
from mien_trainer.gestures.signals import SignalSequence, extract_signals, record_signals
from mien_trainer.gestures.training import train_smile_network, train_speech_network
from mien_trainer.gestures.voice import detect_voice
from mien_trainer.networks import OptimizerConfig
from mien_trainer.stages import Stage, StageContext

HELD_OUT_FOLD = 2  # of PEDFE's people
SPEECH_ACTIONS = "jawOpen", "mouthPucker", "mouthUpperUpLeft", "mouthSmileRight"
SMILE_ACTIONS = "mouthSmileLeft", "mouthSmileRight"
SMILE_CONFIG = OptimizerConfig(3000, learning_rate=5e-3)
SPEECH_CONFIG, SPEECH_SEQUENCE_COUNT = OptimizerConfig(6000, learning_rate=5e-3), 5000
SPOKEN_VARIANT_COUNT, STILL_CLIP_COUNT, STILL_FRAME_COUNT, SMILE_PHOTO_COUNT = 6, 400, 45, 5000

Frames = Iterable[tuple[np.ndarray, float]]


def list_signal_actions(model: Model) -> tuple[str, ...]:
    """Return the regressor's actions in the order of the signals, without those that the eye model replaces."""
    return (
        *SPEECH_ACTIONS,
        *(name for name in model.actions if name not in SPEECH_ACTIONS + EYE_ACTION_NAMES),
    )


def degrade_frames(
    frames: Frames, scale: float, max_exposure_s: float, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, float]]:
    """Imitate a moving head and a noisy camera, which add landmark motion that is not speech."""
    noise_sigma, amplitudes = 8 * rng.random() ** 2, rng.random() ** 2 * np.array((6, 10, 10))
    frequencies, phases, exposure_s = (
        rng.uniform(1, 9, 3),
        rng.uniform(0, 7, 3),
        rng.uniform(0, max_exposure_s),
    )
    for image, time_s in frames:
        angle_deg, dx, dy = amplitudes * np.sin(frequencies * time_s + phases)
        size = np.rint(scale * np.array(image.shape[::-1])).astype(int)
        matrix = cv2.getRotationMatrix2D((size / 2).tolist(), angle_deg, 1) + np.array(
            [(0, 0, dx), (0, 0, dy)]
        )
        resized = cv2.resize(image, size.tolist(), interpolation=cv2.INTER_AREA)
        moved = cv2.warpAffine(resized, matrix, size.tolist(), borderMode=cv2.BORDER_REPLICATE)
        blur = exposure_s * (amplitudes * frequencies * np.cos(frequencies * time_s + phases)) @ (0, 1, 1j)
        if abs(blur) > 1:
            moved = apply_motion_blur(moved, abs(blur), np.angle(blur))
        yield add_gaussian_noise(moved, noise_sigma, rng), time_s


def record_spoken(
    data_directory: Path, model: Model, rng: np.random.Generator
) -> dict[str, list[SignalSequence]]:
    """Return the sequences of each of GRID's clips by its name. The first is as filmed, the others degraded."""
    names, sequences = list_signal_actions(model), {}
    for path in sorted(data_directory.glob("talking/grid_*.mp4")):
        frames = [(image.copy(), time_s) for image, time_s in read_video(path, grey=True)]
        scales = rng.uniform(150, 280, SPOKEN_VARIANT_COUNT - 1) / len(frames[0][0])
        variants = [frames, *(degrade_frames(frames, scale, 0.06, rng) for scale in scales)]
        recorded = [record_signals(model, variant, names) for variant in variants]
        sequences[path.stem] = [
            sequence._replace(is_speaking=detect_voice(path, sequence.times_s))
            for sequence in recorded
            if len(sequence.times_s) > 0.9 * len(frames)
        ]
    return sequences


def record_pedfe(data_directory: Path, model: Model) -> tuple[list[SignalSequence], list[np.ndarray]]:
    """Return the training people's sequences, and for each person rows of signals followed by a smile target."""
    names, smiles = list_signal_actions(model), pedfe.read_action_labels(data_directory, SMILE_ACTIONS)
    sequences, smile_rows = [], defaultdict(list)
    for clip in pedfe.list_clips(data_directory):
        if clip.fold == HELD_OUT_FOLD:
            continue
        images, times_s = clip.read_frames()
        sequence = record_signals(model, zip(images, times_s, strict=True), names)
        if len(sequence.times_s) < 0.9 * len(images):
            continue
        sequences.append(sequence)
        indices = np.searchsorted(times_s, sequence.times_s)
        intensities = np.array([np.mean(smiles.get((clip.row_index, index), np.nan)) for index in indices])
        smile_rows[clip.subject].append(np.column_stack([sequence.signals, label_smiles(intensities, clip)]))
    return sequences, [rows[np.isfinite(rows[:, -1])] for rows in map(np.concatenate, smile_rows.values())]


def label_smiles(intensities: np.ndarray, clip: pedfe.PedfeClip) -> np.ndarray:
    """Return 1, 0 or NaN per frame. MediaPipe's `intensities` are also high in grimaces, so the clip's label counts."""
    if clip.label == "happiness":
        is_smile = intensities >= max(0.15, 0.5 * np.nanmax(intensities, initial=0))
        return np.select([is_smile, intensities < 0.05], [1, 0], np.nan)
    return np.where(intensities < (0.6 if clip.is_posed else 0.2), 0, np.nan)


def record_photos(
    data_directory: Path, name: str, model: Model, rng: np.random.Generator
) -> tuple[list[SignalSequence], np.ndarray]:
    """Return sequences of shaken photos, and rows of signals followed by a smile target."""
    names, archive = list_signal_actions(model), read_archive(data_directory, name, "fit")
    if name == "ferplus":
        targets = np.interp(archive.get_columns("votes_happiness")[:, 0], (1, 7), (0, 1))
    else:
        with np.load(data_directory / "actions.npz") as file:
            intensities = file[name][archive.indices][:, np.isin(file["names"], SMILE_ACTIONS)].mean(axis=1)
        targets = np.interp(intensities, (0.15, 0.5), (0, 1))
    indices, rows = rng.permutation(np.flatnonzero(archive.has_landmarks & np.isfinite(targets))), []
    for index in indices[:SMILE_PHOTO_COUNT]:
        photo = AnnotatedFace(archive.images[index], archive.landmarks[index])
        (face,) = model.analyze(photo.pixels, [photo.box])
        rows.append([*extract_signals(face, names), targets[index]])
    sequences = []
    for index in indices[: 0 if name == "ferplus" else STILL_CLIP_COUNT]:
        image = np.pad(archive.images[index], 25, "edge")
        frames = zip(repeat(image), np.arange(STILL_FRAME_COUNT) / 25)
        sequences.append(record_signals(model, degrade_frames(frames, rng.uniform(0.5, 1), 0.3, rng), names))
    return [sequence for sequence in sequences if len(sequence.times_s) > 0.9 * STILL_FRAME_COUNT], np.array(
        rows
    )


def record_training_data(context: StageContext, *components: Any) -> dict[str, Any]:
    model, directory = Model(**dict(zip(MODEL_STAGES, components, strict=True))), context.data_directory
    rng = np.random.default_rng(context.seed)
    silent, smile_rows = zip(
        record_pedfe(directory, model),
        *(record_photos(directory, name, model, rng) for name in ("fairface", "ferplus")),
        strict=True,
    )
    spoken = record_spoken(directory, model, rng)
    return {
        "action_names": list_signal_actions(model),
        "smile_rows": smile_rows,
        "silent": [tuple(sequence) for sequences in silent for sequence in sequences],
        "spoken": {name: list(map(tuple, sequences)) for name, sequences in spoken.items()},
    }


def train_gesture_model(
    data: dict[str, Any], seed: int, excluded_clips: Collection[str] = ()
) -> GestureModel:
    """Train on the result of `record_training_data`, without the GRID clips named in `excluded_clips`."""
    spoken = [
        SignalSequence(*arrays)
        for name, sequences in data["spoken"].items()
        if name not in excluded_clips
        for arrays in sequences
    ]
    silent = [SignalSequence(*arrays) for arrays in data["silent"]]
    pedfe_rows, *photo_rows = data["smile_rows"]
    speech_rows = [np.pad(sequence.signals, ((0, 0), (0, 1))) for sequence in spoken]
    return GestureModel(
        data["action_names"],
        train_smile_network(pedfe_rows, speech_rows, np.concatenate(photo_rows), SMILE_CONFIG, seed),
        train_speech_network(spoken, silent, SPEECH_SEQUENCE_COUNT, SPEECH_CONFIG, seed),
    )


MODEL_STAGES = "detector", "aligner", "action_regressor"
STAGES = (
    Stage(
        "gesture_signals",
        record_training_data,
        dict,
        (*pedfe.DATA_PATTERNS, "talking/grid_*.mp4", "fairface.zip", "ferplus.zip", "actions.npz"),
        MODEL_STAGES,
        (SPEECH_ACTIONS, SPOKEN_VARIANT_COUNT, STILL_CLIP_COUNT, STILL_FRAME_COUNT, SMILE_PHOTO_COUNT),
    ),
    Stage(
        "gesture_model",
        lambda context, data: train_gesture_model(data, context.seed),
        GestureModel,
        upstream=("gesture_signals",),
        settings=(SMILE_CONFIG, SPEECH_CONFIG, SPEECH_SEQUENCE_COUNT, SPEECH_SCORE_DELAY_S),
        version=2,
    ),
)
