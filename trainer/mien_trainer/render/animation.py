"""Evaluates a timeline of cues, with random speech, blinks, gaze drift and head sway."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.interpolate import PchipInterpolator

from mien.errors import InputError
from mien.labels import NEUTRAL
from mien.landmarks import Pose
from mien_trainer.render.blendshapes import ACTION_UNITS, BILATERAL_SHAPES, EXPRESSIONS, SHAPES, build_weights
from mien_trainer.render.camera import compute_angles, compute_direction, compute_rotation
from mien_trainer.render.lighting import Lamp
from mien_trainer.render.style import NEUTRAL_MODES, Style

_PHRASE_RANGE_S, _PAUSE_RANGE_S = (0.8, 3.0), (0.15, 0.7)
_VISEME_DURATION_S = 0.12
_IRIS_CM_PER_DEG = 0.022
_LOOK_SHAPE_RANGE_DEG = 40.0  # the eye rotation at which an eyeLook shape has weight 1
_BLINK_DURATION_S, _BLINK_INTERVAL_S = 0.24, 3.5
_BLINK_INDICES = np.flatnonzero(ACTION_UNITS[43])
_EYELID_INDICES = np.array(
    [np.flatnonzero(build_weights(**{name: 1})) for name in ("eyeWide", "eyeLookDown", "eyeLookUp")]
)


@dataclass(frozen=True)
class Cue:
    """One segment of an animation, blended with the previous one over its first `onset_s`.

    `gaze_deg` is the eyes' (yaw, pitch), positive toward the image's right and top; the eyelids follow.
    `shapes` adds blendshape weights, such as {"eyeBlink_L": 1} for a wink; a name without _L or _R sets both
    sides. `lamp` adds a directional light.
    """

    label: str
    duration_s: float
    strength: float = 1.0
    speech: bool = False
    pose: Pose = Pose()  # noqa: RUF009
    onset_s: float = 0.4
    gaze_deg: tuple[float, float] = (0.0, 0.0)
    shapes: Mapping[str, float] = field(default_factory=dict, hash=False)
    lamp: Lamp | None = None

    def __post_init__(self) -> None:
        if self.label != NEUTRAL and self.label not in EXPRESSIONS:
            raise InputError(f"label is {self.label!r}, expected one of {', '.join([NEUTRAL, *EXPRESSIONS])}")
        for name, value in ("duration_s", self.duration_s), ("onset_s", self.onset_s):
            if not value > 0:
                raise InputError(f"{name} is {value}, expected a number above 0")
        if unknown_names := set(self.shapes) - {*SHAPES, *BILATERAL_SHAPES}:
            raise InputError(
                f"shapes has the key {min(unknown_names)!r}, expected one of {', '.join(SHAPES)}"
            )


@dataclass(frozen=True, eq=False)
class AnimationState:
    weights: np.ndarray  # in the order of SHAPES
    pose: Pose
    iris_offset_cm: np.ndarray  # (right, up), in head coordinates
    gaze_deg: tuple[float, float]  # (yaw, pitch) relative to the camera's axis
    lamp_weights: dict[Lamp, float]
    label: str  # of the cue with the larger blend weight
    intensity: float  # of that expression, from 0 to the cue's `strength`


class Animation:
    """`cues` in one subject's `style`. The state depends on time alone, not on the frame rate."""

    def __init__(
        self,
        style: Style,
        cues: Sequence[Cue],
        rng: np.random.Generator,
        sway_deg: float = 2.0,
        blinks: bool = True,
        exact_gaze: bool = False,
    ) -> None:
        self._style, self._cues, self._exact_gaze = style, cues, exact_gaze
        *self._start_times_s, self.duration_s = np.cumsum([0, *(cue.duration_s for cue in cues)])

        self._sway_deg = self._sample_smooth_noise(rng, 1.1, sway_deg, sway_deg, sway_deg * 0.7)
        self._iris_drift_cm = self._sample_smooth_noise(rng, 0.7, 0.1, 0.03)
        self._counter_rotation_gain = rng.uniform(0, 0.6)  # of the eyes against the head
        self._emphasis = self._sample_smooth_noise(rng, 0.5, 1)
        self._speech_sway_deg = self._sample_smooth_noise(
            rng, 0.4, *(sway_deg / 2 * style.speech.head_motion_deg)
        )
        self._speech_weights = self._sample_speech_weights(rng)
        times_s = self._sample_knot_times(rng, _BLINK_INTERVAL_S)
        self._blink_times_s = times_s + rng.uniform(-1, 1, len(times_s)) if blinks else np.array([np.inf])
        self._neutral_drift = self._sample_smooth_noise(rng, 1.3, *[0.35] * len(NEUTRAL_MODES))

    def compute_state(self, time_s: float) -> AnimationState:
        index = max(0, int(np.searchsorted(self._start_times_s, time_s, side="right")) - 1)
        current, previous = self._cues[index], self._cues[max(0, index - 1)]
        progress = min(1, (time_s - self._start_times_s[index]) / min(current.onset_s, current.duration_s))
        current_weight = progress**2 * (3 - 2 * progress)

        weights = self._style.neutral_weights + self._neutral_drift(time_s) @ NEUTRAL_MODES
        angles_deg, cue_gaze_deg = self._sway_deg(time_s), np.zeros(2)
        intensities = dict.fromkeys(EXPRESSIONS, 0.0)
        lamp_weights: dict[Lamp, float] = {}
        for cue, cue_weight in (previous, 1 - current_weight), (current, current_weight):
            angles_deg += cue_weight * np.array(cue.pose)
            cue_gaze_deg += cue_weight * np.array(cue.gaze_deg)
            if cue.shapes:
                weights += cue_weight * build_weights(**cue.shapes)
            if cue.label != NEUTRAL:
                weights += cue_weight * cue.strength * self._style.expression_weights[cue.label]
                intensities[cue.label] += cue_weight * cue.strength
            if cue.speech:
                brow_weights = self._style.speech.emphasis_weights * np.clip(
                    self._emphasis(time_s)[0], 0, 1.5
                )
                weights += cue_weight * (self._speech_weights(time_s) + brow_weights)
                angles_deg += cue_weight * self._speech_sway_deg(time_s)
            if cue.lamp:
                lamp_weights[cue.lamp] = lamp_weights.get(cue.lamp, 0) + cue_weight

        pose = Pose(*angles_deg.tolist())
        eye_angles_deg = self._compute_eye_angles(cue_gaze_deg, pose, time_s)
        weights += _compute_look_weights(*eye_angles_deg / _LOOK_SHAPE_RANGE_DEG)
        self._apply_blink(weights, time_s)
        gaze_deg = compute_angles(compute_rotation(pose) @ compute_direction(*eye_angles_deg))
        label = (current if current_weight >= 0.5 else previous).label
        intensity = float(intensities.get(label, max(intensities.values())))
        return AnimationState(
            weights, pose, eye_angles_deg * _IRIS_CM_PER_DEG, gaze_deg, lamp_weights, label, intensity
        )

    def _compute_eye_angles(self, cue_gaze_deg: np.ndarray, pose: Pose, time_s: float) -> np.ndarray:
        """Return the eyes' (yaw_deg, pitch_deg) relative to the head."""
        if self._exact_gaze:
            return np.array(compute_angles(compute_direction(*cue_gaze_deg) @ compute_rotation(pose)))
        counter_rotation_deg = self._counter_rotation_gain * np.array(pose[:2]) * (1, 0.4)
        return cue_gaze_deg + (self._iris_drift_cm(time_s) / _IRIS_CM_PER_DEG - counter_rotation_deg)

    def _apply_blink(self, weights: np.ndarray, time_s: float) -> None:
        """Add the nearest blink to `weights`, in place."""
        envelope = max(0, 1 - np.abs(self._blink_times_s - time_s).min() / (_BLINK_DURATION_S / 2))
        closure = np.minimum(weights[_BLINK_INDICES], 1)
        weights[_BLINK_INDICES] = closure = closure + min(1, 1.3 * envelope) * (1 - closure)
        weights[_EYELID_INDICES] *= 1 - closure.clip(0)  # other shapes must not move a closed eyelid

    def _sample_knot_times(self, rng: np.random.Generator, interval_s: float) -> np.ndarray:
        return (np.arange(self.duration_s / interval_s + 3) - rng.random()) * interval_s

    def _sample_smooth_noise(
        self, rng: np.random.Generator, interval_s: float, *deviations: float
    ) -> PchipInterpolator:
        """Return a spline through Gaussian knots, with one channel per standard deviation."""
        times_s = self._sample_knot_times(rng, interval_s)
        return PchipInterpolator(times_s, rng.normal(0, deviations, (len(times_s), len(deviations))))

    def _sample_speech_weights(self, rng: np.random.Generator) -> PchipInterpolator:
        """Return a spline through random visemes, in phrases that alternate with pauses."""
        times_s = self._sample_knot_times(rng, _VISEME_DURATION_S * rng.uniform(0.85, 1.25))
        min_durations_s, max_durations_s = np.transpose([_PHRASE_RANGE_S, _PAUSE_RANGE_S])
        boundaries_s = np.cumsum(rng.uniform(min_durations_s, max_durations_s, (len(times_s), 2)))
        is_voiced = np.searchsorted(boundaries_s, times_s) % 2 == 0
        amplitudes = rng.uniform(0.5, 1.1, len(times_s)) * (
            1 + 0.25 * self._emphasis(times_s)[:, 0].clip(-1, 1.5)
        )
        visemes = rng.choice(self._style.speech.viseme_weights, len(times_s))
        return PchipInterpolator(times_s, visemes * (amplitudes * is_voiced)[:, None])


def _compute_look_weights(right: float, up: float) -> np.ndarray:
    """Return the eyeLook weights. Toward the image's right is outward for the subject's left eye."""
    right, left, up, down = np.clip([right, -right, up, -up], 0, 1.2)
    horizontal = build_weights(eyeLookOut_L=right, eyeLookIn_R=right, eyeLookIn_L=left, eyeLookOut_R=left)
    return horizontal + build_weights(eyeLookUp=up, eyeLookDown=down)
