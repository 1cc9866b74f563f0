"""Every threshold of the gesture detectors. Durations are in seconds, so they hold at any frame rate."""

from collections.abc import Mapping
from numbers import Real
from types import MappingProxyType

from mien.errors import InputError

# The value at which each gesture begins. `Gestures(thresholds=...)` overrides these.
DEFAULT_THRESHOLDS = MappingProxyType({
    "blink": 0.42,  # closure of both eyes at the peak
    "wink_left": 0.4,  # closure of that eye minus closure of the other, times both visibilities
    "wink_right": 0.4,
    "eyes_closed": 0.76,  # mean closure of the visible eyes
    "brows_raised": 0.35,  # fraction of the range from the face's baseline to 1
    "mouth_open": 0.36,  # likewise
    "smile": 0.5,  # score of the fitted detector; in a model without one, like `brows_raised`
    "nod": 6.0,  # degrees of pitch
    "shake": 7.0,  # degrees of yaw
    "speaking": 0.55,  # score of the fitted detector
})  # fmt: skip
CUSTOM_GESTURE_THRESHOLD = 0.35  # like `brows_raised`
ANGULAR_GESTURES, MAX_ANGLE_DEG = ("nod", "shake"), 90.0

# Held gestures
DEFAULT_HOLD_S, RELEASE_S = 0.15, 0.1
ACTIVE_HYSTERESIS, PENDING_HYSTERESIS = 0.6, 0.85  # fractions of the threshold down to which a gesture lasts
MOUTH_HOLD_IN_SPEECH_S = 0.5  # longer than a syllable

# Baselines: a running lower quartile of each face's own values, with an upper limit
BASELINE_INTERVAL_S, BASELINE_WARMUP_S = 0.25, 6.0
BASELINE_RISE_PER_S, BASELINE_FALL_PER_S = 0.015, 0.045
MAX_BASELINES = MappingProxyType({"brows_raised": 0.75, "mouth_open": 0.15, "smile": 0.3})
MAX_CUSTOM_BASELINE = 0.6

# Eyes
MIN_EYE_VISIBILITY = 0.5
OPEN_EYE_MAX_CLOSURE = 0.3  # below it in both eyes, nothing can begin
CLOSED_EYES_HYSTERESIS, CLOSED_EYES_MIN_DURATION_S = 0.85, 0.25
# The head angles at which an eye gesture needs twice its threshold; the increase is quadratic. A turned head makes
# the two eyes look unequal, and a lowered or turned one makes both look closed.
WINK_DOUBLING_YAW_DEG, CLOSED_EYES_DOUBLING_ANGLE_DEG = 27.0, 50.0
MAX_CLOSED_EYES_THRESHOLD = 0.93
WINK_MIN_DURATION_S, WINK_DELAY_AFTER_CLOSURE_S = 0.15, 0.3  # one eye may lead or lag in a blink
BLINK_MIN_RISE_RATIO = 0.6  # of the `blink` threshold, above the closure just before
BLINK_MAX_DISPLACEMENT = 0.08  # face widths per frame; beyond it, motion blur can make open eyes look closed
BLINK_MAX_DURATION_S, BLINK_REFERENCE_TIME_CONSTANT_S = 0.6, 0.25

# Head
HEAD_MAX_REVERSAL_INTERVAL_S = 0.5
HEAD_DEADBAND_RATIO = 0.2  # of the `nod` or `shake` threshold

# Speech
SPEECH_SCORE_DELAY_S = 0.25  # the fitted score describes the moment this long ago
SPEECH_LIP_LEAD_S = 0.18  # the lips start to move this long before the first sound
SPEECH_HYSTERESIS, SPEECH_MIN_DURATION_S, SPEECH_RELEASE_S = 0.6, 0.75, 0.45
# In a model without a fitted detector. Lengths are fractions of the face's width.
LIP_MIN_AMPLITUDE, LIP_JITTER_PX, LIP_MIN_GAP = 0.008, 0.6, 0.037
LIP_MAX_REVERSAL_INTERVAL_S, LIP_MIN_REVERSAL_COUNT = 0.5, 3


def merge_thresholds(overrides: Mapping[str, float] | None) -> dict[str, float]:
    """Return DEFAULT_THRESHOLDS updated with `overrides`, whose values are validated."""
    if not isinstance(overrides, Mapping | None):
        raise InputError(f"thresholds is {overrides!r}, expected a dictionary such as {{'smile': 0.3}}")
    thresholds = dict(DEFAULT_THRESHOLDS)
    for name, value in (overrides or {}).items():
        limit, unit = (MAX_ANGLE_DEG, " degrees") if name in ANGULAR_GESTURES else (1, "")
        if not (isinstance(value, Real) and 0 < float(value) < limit):
            raise InputError(
                f"the threshold of {name!r} is {value!r}, expected a number above 0 and below {limit:g}{unit}"
            )
        thresholds[name] = float(value)
    return thresholds
