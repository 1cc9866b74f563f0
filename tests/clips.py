"""Small synthetic video files for tests."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from mien.opencv import cv2

IMAGE = cv2.resize(np.random.default_rng(0).integers(0, 256, (3, 4, 3), np.uint8), (96, 64))
CONSTANT_RATE_MS = range(0, 2400, 40)
CODEC_OPTIONS = {"libx264": {"qp": "10"}, "libx265": {"x265-params": "log-level=none:pools=none"}}


def encode_video(
    path: Path,
    codec="libx264",
    times_ms=CONSTANT_RATE_MS,
    image=IMAGE,
    pixel_format="yuv420p",
    audio_s=0,
    codec_options=None,
    **muxer_arguments,
) -> Path:
    """Encode `image` with different noise in each frame."""
    rng = np.random.default_rng(0)
    with av.open(str(path), "w", **muxer_arguments) as file:
        stream = file.add_stream(codec, 25, options=codec_options or CODEC_OPTIONS.get(codec))
        encoder = stream.codec_context
        encoder.height, encoder.width = image.shape[:2]
        encoder.pix_fmt, encoder.time_base = pixel_format, Fraction(1, 1000)
        if audio_s:
            audio = file.add_stream("flac", 8000, layout="mono")
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * audio_s), np.int16), "s16", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            file.mux(audio.encode(silence) + audio.encode())
        for time_ms in times_ms:
            noisy = cv2.add(image.copy(), rng.integers(0, 8, image.shape, np.uint8))
            frame = av.VideoFrame.from_ndarray(noisy, "bgr24")
            frame.pts, frame.time_base = time_ms, Fraction(1, 1000)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path
