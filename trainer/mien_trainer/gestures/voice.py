"""Speech labels from a clip's sound."""

from pathlib import Path

import numpy as np
from scipy.ndimage import binary_closing, binary_opening

from mien.pyav import av

SAMPLE_RATE_HZ, WINDOW_S = 8000, 0.04
MAX_PAUSE_WINDOWS = 8  # a shorter pause counts as speech


def detect_voice(path: Path, times_s: np.ndarray) -> np.ndarray:
    """Return whether the sound at each of `times_s` is nearer its loud level than its quiet one, in decibels."""
    with av.open(str(path)) as container:
        resampler = av.AudioResampler("flt", "mono", SAMPLE_RATE_HZ)
        blocks = [block for frame in container.decode(audio=0) for block in resampler.resample(frame)]
    power = np.diff(np.concatenate([block.to_ndarray()[0] for block in blocks])) ** 2
    window_size = round(WINDOW_S * SAMPLE_RATE_HZ)
    levels = np.log(
        power[: len(power) // window_size * window_size].reshape(-1, window_size).mean(axis=1) + 1e-10
    )
    is_loud = np.pad(levels > np.percentile(levels, (10, 95)).mean(), MAX_PAUSE_WINDOWS)
    is_voiced = binary_closing(binary_opening(is_loud, np.ones(2)), np.ones(MAX_PAUSE_WINDOWS))
    indices = np.rint(times_s / WINDOW_S).astype(int).clip(0, len(levels) - 1)
    return is_voiced[MAX_PAUSE_WINDOWS + indices]
