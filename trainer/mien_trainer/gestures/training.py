"""Training of the smile and speech networks."""

from collections.abc import Sequence

import numpy as np

from mien.gesture_model import FILTERED_SIGNAL_COUNT
from mien.gestures.thresholds import SPEECH_SCORE_DELAY_S
from mien.layers import DenseLayer, Mlp
from mien_trainer.gestures.signals import SignalSequence, compute_motion_features
from mien_trainer.networks import OptimizerConfig, Standardizer, train_mlp

SIGNAL_STD_FLOOR = 0.002
SMILE_HIDDEN_COUNT, SPEECH_HIDDEN_COUNT = 16, 24
SMILE_L2_PENALTY, SPEECH_L2_PENALTY = 7e-3, 4e-3
SMILE_SET_WEIGHTS = (3, 6), (1, 1), (4, 4)  # of negatives and positives in expressions, speech and photos
MIN_SMILE_FRACTION = 0.35  # laboratory smiles are much broader than everyday ones
FRAME_RATES = 12, 15, 25, 25, 30, 30, 30, 60
SEQUENCE_DURATION_S = 4.0
# Factors on the recorded speech, which is read aloud: conversation is often slower and livelier.
SPEECH_SPEEDS, SPEECH_AMPLITUDES = (0.6, 1.15), (0.7, 1.8)
SIGNAL_GAIN_STD = 0.5  # of the logarithm: people differ in which signals their speech moves
SILENT_FRACTION, HELD_SHAPE_FRACTION, EXPRESSIVE_SPEECH_FRACTION = 0.3, 0.25, 0.5


def train_smile_network(
    expression_rows: Sequence[np.ndarray],
    speech_rows: Sequence[np.ndarray],
    photo_rows: np.ndarray,
    config: OptimizerConfig,
    seed: int,
) -> Mlp:
    """Each row holds signals and then a target from 0 to 1. Each array of the two sequences is of one person."""
    rng = np.random.default_rng(seed)
    sets = [
        np.concatenate([_synthesize_smile_examples(rows, rng) for rows in (*people,) * repeat_count])
        for people, repeat_count in ((expression_rows, 4), (speech_rows, 1))
    ]
    sets.append(np.pad(photo_rows, ((0, 0), (FILTERED_SIGNAL_COUNT, 0))))  # a first frame is its own baseline
    weights = [
        (negative_weight + (positive_weight - negative_weight) * rows[:, -1]) / len(rows)
        for rows, (negative_weight, positive_weight) in zip(sets, SMILE_SET_WEIGHTS, strict=True)
    ]
    rows = np.concatenate(sets, dtype=np.float32)
    return _train_scorer(
        rows[:, :-1], rows[:, -1], np.concatenate(weights), SMILE_HIDDEN_COUNT, SMILE_L2_PENALTY, config, seed
    )


def _synthesize_smile_examples(rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return one person's `rows`, weakened and on varied resting faces, after their change from a baseline."""
    signals, targets = rows[:, :-1], rows[:, -1:]
    neutral = signals[targets[:, 0] == 0]
    samples = neutral[rng.integers(len(neutral), size=(6, len(rows)))]
    baselines, offsets = samples[:4].mean(axis=0), (samples[4] - samples[5]) / 2
    changes = (signals - baselines) * rng.uniform(MIN_SMILE_FRACTION, 1, targets.shape)
    return np.hstack([changes[:, :FILTERED_SIGNAL_COUNT], baselines + offsets + changes, targets])


def train_speech_network(
    spoken: Sequence[SignalSequence],
    silent: Sequence[SignalSequence],
    sequence_count: int,
    config: OptimizerConfig,
    seed: int,
) -> Mlp:
    """Fit speech, SPEECH_SCORE_DELAY_S earlier, on `sequence_count` random variations of the sequences."""
    rng, features, targets = np.random.default_rng(seed), [], []
    for _ in range(sequence_count):
        times_s, signals, is_speaking = _synthesize_sequence(spoken, silent, rng)
        rows = rng.integers(len(times_s), size=40)  # the same number at any frame rate
        features.append(compute_motion_features(times_s, signals)[rows])
        targets.append(np.interp(times_s[rows] - SPEECH_SCORE_DELAY_S, times_s, is_speaking, left=0))
    return _train_scorer(
        np.concatenate(features),
        np.concatenate(targets),
        None,
        SPEECH_HIDDEN_COUNT,
        SPEECH_L2_PENALTY,
        config,
        seed,
    )


def _synthesize_sequence(
    spoken: Sequence[SignalSequence], silent: Sequence[SignalSequence], rng: np.random.Generator
) -> SignalSequence:
    """Return a silent face, speech, or the motion of speech added to a silent face that makes an expression."""
    times_s = np.arange(0, SEQUENCE_DURATION_S, 1 / rng.choice(FRAME_RATES))
    base = _resample_sequence(silent[int(rng.integers(len(silent)))], times_s, rng.uniform(0.8, 1.5), rng)
    if rng.random() < SILENT_FRACTION:
        return base
    if rng.random() < HELD_SHAPE_FRACTION:
        sequences = spoken if rng.random() < 0.6 else silent
        return _synthesize_held_shapes(sequences[int(rng.integers(len(sequences)))], base, rng)
    source = spoken[int(rng.integers(len(spoken)))]
    speech = _resample_sequence(source, times_s, rng.uniform(*SPEECH_SPEEDS), rng)
    rest = np.median(source.signals[~source.is_speaking, :FILTERED_SIGNAL_COUNT], axis=0)
    motion = (
        (speech.signals - rest)
        * rng.uniform(*SPEECH_AMPLITUDES)
        * rng.lognormal(0, SIGNAL_GAIN_STD, FILTERED_SIGNAL_COUNT)
    )
    signals = motion + (base.signals if rng.random() < EXPRESSIVE_SPEECH_FRACTION else rest)
    return speech._replace(signals=signals.clip(0))


def _synthesize_held_shapes(
    source: SignalSequence, base: SignalSequence, rng: np.random.Generator
) -> SignalSequence:
    """Move quickly between frames of `source` and hold each, which is not speech. `base` adds some noise."""
    knots_s = rng.uniform((0.1, 0.45), (0.35, 1.5), (8, 2)).cumsum() - 0.35
    shapes = source.signals[rng.integers(len(source.signals), size=8), :FILTERED_SIGNAL_COUNT]
    shapes[::2] = source.signals[-1, :FILTERED_SIGNAL_COUNT]
    shapes = shapes[0] + rng.uniform(1, 2) * (shapes - shapes[0])
    signals = np.column_stack([np.interp(base.times_s, knots_s, column.repeat(2)) for column in shapes.T])
    return base._replace(signals=(signals + rng.random() * (base.signals - base.signals[0])).clip(0))


def _resample_sequence(
    sequence: SignalSequence, times_s: np.ndarray, speed: float, rng: np.random.Generator
) -> SignalSequence:
    """Play `sequence` at `speed`, reversing at its ends, or sometimes at the ends of its speech to prolong that."""
    span_s = sequence.times_s[sequence.is_speaking]
    first_s, last_s = (span_s if len(span_s) > 1 and rng.random() < 0.2 else sequence.times_s)[[0, -1]]
    duration_s = last_s - first_s
    played_s = speed * times_s + rng.choice((0, rng.uniform(0, duration_s)))
    source_s = last_s - np.abs(played_s % (2 * duration_s) - duration_s)
    columns = *sequence.signals.T[:FILTERED_SIGNAL_COUNT], sequence.is_speaking
    *signals, is_speaking = (np.interp(source_s, sequence.times_s, column) for column in columns)
    return SignalSequence(times_s, np.column_stack(signals), is_speaking > 0.5)


def _train_scorer(
    inputs: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray | None,
    hidden_count: int,
    l2_penalty: float,
    config: OptimizerConfig,
    seed: int,
) -> Mlp:
    import optax

    layers = train_mlp(
        inputs,
        targets.astype(np.float32)[:, None],
        [hidden_count, 1],
        optax.sigmoid_binary_cross_entropy,
        config,
        seed,
        standardizer=Standardizer.fit(inputs, SIGNAL_STD_FLOOR),
        sampling_weights=weights,
        l2_penalty=l2_penalty,
    )
    return Mlp(tuple(DenseLayer.from_floats(*layer) for layer in layers), ("relu", "sigmoid"))
