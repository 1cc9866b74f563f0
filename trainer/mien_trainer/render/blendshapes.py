"""The animated blendshapes, and the action units, expressions and visemes that are composed of them.

Action units are numbered as in the Facial Action Coding System (FACS).
"""

import numpy as np

BILATERAL_SHAPES = (
    "browInnerUp", "browOuterUp", "browDown", "eyeWide", "cheekSquint", "eyeSquint", "noseSneer",
    "mouthUpperUp", "mouthSmile", "mouthFrown", "mouthLowerDown", "mouthStretch", "mouthPress", "eyeBlink",
    "cheekPuff", "eyeLookDown", "eyeLookUp", "eyeLookIn", "eyeLookOut",
)  # fmt: skip
_UNPAIRED_SHAPES = (
    "mouthShrugLower", "mouthPucker", "mouthFunnel", "mouthRollLower", "mouthRollUpper", "jawOpen",
    "mouthLeft", "mouthRight", "jawLeft", "jawRight",
)  # fmt: skip
SHAPES = (*(f"{name}_{side}" for name in BILATERAL_SHAPES for side in "LR"), *_UNPAIRED_SHAPES)


def build_weights(**weights: float) -> np.ndarray:
    """Return a weight vector in the order of SHAPES. A name without _L or _R sets both sides."""
    return np.array([weights.get(name, weights.get(name.split("_")[0], 0.0)) for name in SHAPES])


ACTION_UNITS = {
    1: build_weights(browInnerUp=1.45),
    2: build_weights(browOuterUp=1),
    4: build_weights(browDown=1.3, browInnerUp=-0.55),
    5: build_weights(eyeWide=1),
    6: build_weights(cheekSquint=0.8, eyeSquint=0.4),
    7: build_weights(eyeSquint=1, eyeBlink=0.1),
    9: build_weights(noseSneer=1),
    10: build_weights(mouthUpperUp=1),
    12: build_weights(mouthSmile=1.2),
    15: build_weights(mouthFrown=1.4),
    16: build_weights(mouthLowerDown=1),
    17: build_weights(mouthShrugLower=0.7),
    20: build_weights(mouthStretch=1),
    24: build_weights(mouthPress=1, mouthRollLower=0.2, mouthRollUpper=0.2),
    25: build_weights(mouthUpperUp=0.3, mouthLowerDown=0.7, jawOpen=0.06),
    26: build_weights(jawOpen=0.55),
    43: build_weights(eyeBlink=1),
}

# The variants of each expression, as an intensity per action unit.
EXPRESSIONS: dict[str, tuple[dict[int, float], ...]] = {
    "anger": (
        {4: 1, 5: 0.3, 7: 0.7, 9: 0.15, 17: 0.4, 24: 0.9},
        {4: 1, 7: 0.8, 9: 0.2, 15: 0.2, 24: 0.6},
        {4: 1, 5: 0.5, 7: 0.5, 9: 0.3, 10: 0.35, 16: 0.8, 20: 0.25, 26: 0.2},
    ),
    "disgust": (
        {4: 0.6, 6: 0.4, 7: 0.6, 9: 0.9, 15: 0.4, 17: 0.5},
        {4: 0.5, 7: 0.7, 9: 0.7, 10: 0.6, 15: 0.4, 16: 0.4, 26: 0.1},
        {4: 0.3, 6: 0.4, 9: 0.5, 10: 0.7, 15: 0.5, 17: 0.6},
    ),
    "fear": (
        {1: 1, 2: 0.4, 4: 0.5, 5: 0.9, 20: 0.9, 25: 0.8, 26: 0.2},
        {1: 1, 4: 0.6, 5: 0.8, 15: 0.3, 16: 0.8, 20: 0.8},
        {1: 1, 2: 0.5, 4: 0.4, 5: 1, 20: 0.6, 25: 0.5, 26: 0.5},
    ),
    "happiness": (
        {6: 0.7, 12: 0.9, 25: 0.9},
        {6: 0.8, 12: 0.9, 25: 0.9, 26: 0.25},
        {6: 0.6, 12: 0.85},
    ),
    "sadness": (
        {1: 1, 4: 0.6, 15: 0.9, 17: 0.6, 43: 0.15},
        {1: 0.8, 4: 0.7, 6: 0.3, 15: 1, 17: 0.9},
        {1: 1, 4: 0.5, 15: 0.7, 43: 0.25},
    ),
    "surprise": (
        {1: 0.9, 2: 1, 5: 0.8, 26: 1},
        {1: 0.9, 2: 0.9, 5: 0.9, 25: 0.3, 26: 0.55},
    ),
}

VISEMES = np.array([
    build_weights(jawOpen=0.3, mouthLowerDown=0.3, mouthUpperUp=0.15),  # ah
    build_weights(jawOpen=0.16, mouthLowerDown=0.45, mouthUpperUp=0.2, mouthStretch=0.2, mouthSmile=0.1),  # eh
    build_weights(jawOpen=0.07, mouthLowerDown=0.5, mouthUpperUp=0.25, mouthStretch=0.25, mouthSmile=0.25),  # ee
    build_weights(jawOpen=0.2, mouthFunnel=0.35, mouthPucker=0.35),  # oh
    build_weights(jawOpen=0.06, mouthFunnel=0.25, mouthPucker=0.6),  # oo
    build_weights(mouthPress=0.4, mouthRollLower=0.15, mouthRollUpper=0.15),  # m
    build_weights(jawOpen=0.04, mouthUpperUp=0.2, mouthRollLower=0.3),  # f
    build_weights(jawOpen=0.04, mouthLowerDown=0.4, mouthUpperUp=0.2, mouthSmile=0.1),  # s
    build_weights(jawOpen=0.04, mouthFunnel=0.4, mouthLowerDown=0.3, mouthUpperUp=0.3),  # sh
])  # fmt: skip
