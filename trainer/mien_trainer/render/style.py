"""Per-subject variation of the neutral face, the expressions and speech."""

from dataclasses import dataclass

import numpy as np

from mien_trainer.render.blendshapes import ACTION_UNITS, EXPRESSIONS, SHAPES, VISEMES, build_weights

_SPEECH_AMPLITUDE_RANGE = 0.5, 1.45  # from reading aloud to public speaking
_NEUTRAL_OFFSET = build_weights(mouthSmile=0.1, mouthShrugLower=0.06)  # ICT-FaceKit's mean head looks sad
# Standard deviation between neutral faces, per action unit.
_NEUTRAL_DEVIATIONS = {1: 0.1, 2: 0.1, 4: 0.12, 7: 0.2, 12: 0.08, 15: 0.1, 24: 0.15, 43: 0.08}
NEUTRAL_MODES = np.array([ACTION_UNITS[unit] * deviation for unit, deviation in _NEUTRAL_DEVIATIONS.items()])


@dataclass(frozen=True, eq=False)
class SpeechStyle:
    viseme_weights: np.ndarray  # visemes × SHAPES
    emphasis_weights: np.ndarray  # brow motion on stressed syllables
    head_motion_deg: np.ndarray  # standard deviations of yaw, pitch and roll


@dataclass(frozen=True, eq=False)
class Style:
    """One subject's blendshape weights, in the order of SHAPES."""

    neutral_weights: np.ndarray
    expression_weights: dict[str, np.ndarray]  # added to `neutral_weights` at intensity 1
    speech: SpeechStyle


def sample_style(rng: np.random.Generator) -> Style:
    side_signs = np.array([name.endswith("_L") - name.endswith("_R") for name in SHAPES])
    asymmetry = 1 + side_signs * rng.normal(0, 0.1) * (ACTION_UNITS[43] == 0)
    expression_weights = {}
    for label, variants in EXPRESSIONS.items():
        variant = variants[rng.integers(len(variants))]
        expression_weights[label] = asymmetry * sum(
            ACTION_UNITS[unit] * intensity * rng.uniform(0.65, 1.2) for unit, intensity in variant.items()
        )
    mode_coefficients = np.maximum(0, rng.normal(size=len(NEUTRAL_MODES)))
    neutral_weights = _NEUTRAL_OFFSET + asymmetry * (mode_coefficients @ NEUTRAL_MODES)
    return Style(neutral_weights, expression_weights, _sample_speech_style(rng.spawn(1)[0], asymmetry))


def _sample_speech_style(rng: np.random.Generator, asymmetry: np.ndarray) -> SpeechStyle:
    amplitude = np.exp(rng.uniform(*np.log(_SPEECH_AMPLITUDE_RANGE)))
    lip_gain, width_gain = amplitude * rng.uniform(0.4, 1.5, 2)
    gains = 1 + build_weights(
        mouthUpperUp=lip_gain - 1, mouthSmile=width_gain - 1, mouthStretch=width_gain - 1
    )
    raised_brows, lowered_brows = ACTION_UNITS[1] + ACTION_UNITS[2] + 0.4 * ACTION_UNITS[5], ACTION_UNITS[4]
    emphasis = raised_brows if rng.random() < 0.8 else 0.6 * lowered_brows
    return SpeechStyle(
        viseme_weights=VISEMES * amplitude * gains * asymmetry,
        emphasis_weights=emphasis * asymmetry * amplitude**2 * rng.uniform(0.08, 0.36),
        head_motion_deg=amplitude**2 * np.array([1.0, 1.3, 0.6]),
    )
