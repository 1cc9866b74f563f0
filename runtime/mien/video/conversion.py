"""Converting decoded frames to upright arrays of square pixels."""

import threading
from functools import partial
from typing import Any

import numpy as np

from mien.frame import Frame, copy_luma

_AVCOL_RANGE_JPEG = 2
_FULL_RANGE_OPTIONS = {"src_color_range": _AVCOL_RANGE_JPEG, "dst_color_range": _AVCOL_RANGE_JPEG}
_BGR_LUMA_WEIGHTS = np.array([0.114, 0.587, 0.299], np.float32)
_IDENTITY_MATRIX = [1, 0, 0, 0, 1]


class FrameConverter:
    """Converts the frames of one stream. It stays valid after the stream's container is closed."""

    def __init__(self, stream: Any) -> None:
        from mien.pyav import av, read_track_geometry

        self._track_matrix, aspect_ratio = read_track_geometry(stream)
        self._aspect_ratio = aspect_ratio if 1 / 4 <= aspect_ratio <= 4 else 1
        self._is_transposed, self._row_step, self._column_step = False, 0, 0  # set by the first frame
        # The decoding thread and the callers of `Frame.to_bgr` must not share one scaler context.
        self._reformat_luma = av.video.reformatter.VideoReformatter().reformat
        self._reformat_bgr = av.video.reformatter.VideoReformatter().reformat
        self._bgr_lock = threading.Lock()

    @property
    def preserves_geometry(self) -> bool:
        """Whether the frames so far were neither rotated, mirrored nor stretched."""
        return not self._is_transposed and self._row_step == self._column_step == self._aspect_ratio == 1

    def create_frame(self, decoded: Any, time_s: float) -> Frame:
        return Frame(self.to_grey(decoded), time_s, partial(self.to_bgr, decoded))

    def to_grey(self, decoded: Any) -> np.ndarray:
        pixel_format = decoded.format.name
        if not pixel_format.startswith("yuv"):
            return np.rint(self.to_bgr(decoded) @ _BGR_LUMA_WEIGHTS).astype(np.uint8)
        width, range_options = self._get_display_width(decoded), _get_range_options(decoded)
        format_8_bit = pixel_format if pixel_format.endswith("p") else "yuv420p"  # others end in their depth
        planar = decoded
        if (width, format_8_bit) != (decoded.width, pixel_format):
            planar = self._reformat_luma(decoded, width, decoded.height, format_8_bit, **range_options)
        luma, is_full_range = planar.planes[0], "j" in pixel_format or bool(range_options)
        return self._orient(copy_luma(luma, width, luma.height, luma.line_size, is_full_range), decoded)

    def to_bgr(self, decoded: Any) -> np.ndarray:
        width = self._get_display_width(decoded)
        with self._bgr_lock:
            bgr = self._reformat_bgr(decoded, width, decoded.height, "bgr24", **_get_range_options(decoded))
        return self._orient(bgr.to_ndarray(), decoded)

    def _get_display_width(self, decoded: Any) -> int:
        return max(round(decoded.width * self._aspect_ratio), 1)

    def _orient(self, pixels: np.ndarray, decoded: Any) -> np.ndarray:
        if not self._row_step:
            self._read_orientation(decoded)
        if self._is_transposed:
            pixels = pixels.swapaxes(0, 1)
        return np.ascontiguousarray(pixels[:: self._row_step, :: self._column_step])

    def _read_orientation(self, decoded: Any) -> None:
        side_data = decoded.side_data.get("DISPLAYMATRIX")
        frame_matrix = memoryview(side_data).cast("i").tolist() if side_data else _IDENTITY_MATRIX
        a, b, _, c, d = (self._track_matrix or frame_matrix)[:5]  # (x, y) is displayed at (ax + cy, bx + dy)
        self._is_transposed = abs(b) > abs(a)
        terms = (b, c) if self._is_transposed else (d, a)
        self._row_step, self._column_step = (-1 if term < 0 else 1 for term in terms)


def _get_range_options(decoded: Any) -> dict[str, int]:
    return _FULL_RANGE_OPTIONS if getattr(decoded, "color_range", 0) == _AVCOL_RANGE_JPEG else {}
