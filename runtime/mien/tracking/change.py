"""Whether a tracked face has changed enough to be observed again."""

import math

from mien._kernels import ffi, lib
from mien.image import Image
from mien.observation import FaceObservation

# In any block of the face's thumbnail, as a fraction of the difference between neighbouring rows. It amounts to a
# shift of about 1.5% of the face's size. Below it, 99% of actions are within 0.08 of a new observation's.
MAX_THUMBNAIL_DIFFERENCE = 0.4
MAX_REUSE_S = 0.09  # so that the temporal filters still converge on a motionless face


class FaceChangeDetector:
    """Compares each frame with the last one that it reported as changed, so that slow changes accumulate."""

    __slots__ = ("_expiry_s", "_reference")

    def __init__(self) -> None:
        self._reference, self._expiry_s = ffi.new("mien_thumbnail *"), -math.inf

    def is_unchanged(self, image: Image, observation: FaceObservation, time_s: float) -> bool:
        """Return whether `observation`, the face's latest, also holds for `image`."""
        max_difference = MAX_THUMBNAIL_DIFFERENCE if time_s < self._expiry_s else 0.0
        if lib.mien_match_thumbnail(self._reference, image.c, observation.c, max_difference):
            return True
        self._expiry_s = time_s + MAX_REUSE_S
        return False
