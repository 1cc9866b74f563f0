"""The fitted detectors of smiles and speech, which score each frame of a tracked face."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from mien._kernels import ffi, lib
from mien.checks import expect_choice, expect_int, expect_tuple
from mien.component import ModelComponent
from mien.layers import Mlp

MOUTH_DISTANCE_COUNT: int = lib.MIEN_MOUTH_DISTANCES
FILTERED_SIGNAL_COUNT: int = lib.MIEN_FILTERED_SIGNALS
MOTION_FEATURE_COUNT: int = lib.MIEN_MOTION_FEATURES
BROW_ACTIONS, JAW_ACTION = ("browInnerUp", "browOuterUpLeft", "browOuterUpRight"), "jawOpen"


def create_gesture_state() -> Any:
    """Return the initial state of one tracked face."""
    return ffi.new("mien_gesture_state *")


@dataclass(frozen=True, eq=False)
class GestureModel(ModelComponent):
    """The signals are four distances between landmarks, followed by the square roots of the actions `action_names`.

    `smile_network` reads the change of the first FILTERED_SIGNAL_COUNT signals from the face's baseline, and then
    all signals. `speech_network` reads the recent motion of those first signals. Each gives one score from 0 to 1.
    """

    action_names: tuple[str, ...]
    smile_network: Mlp
    speech_network: Mlp

    def __post_init__(self) -> None:
        expect_tuple("action_names", self.action_names, str)
        signal_count = MOUTH_DISTANCE_COUNT + len(self.action_names)
        expect_int("the number of signals", signal_count, FILTERED_SIGNAL_COUNT, lib.MIEN_MAX_SIGNALS)
        for name, network, input_count in (
            ("smile_network", self.smile_network, FILTERED_SIGNAL_COUNT + signal_count),
            ("speech_network", self.speech_network, MOTION_FEATURE_COUNT),
        ):
            expect_choice(f"{name}.input_count", network.input_count, (input_count,))
            expect_choice(f"{name}.output_count", network.output_count, (1,))
            expect_choice(f"the last activation of {name}", network.activations[-1], ("sigmoid",))

    def create_scorer(
        self, available_actions: Sequence[str]
    ) -> Callable[[Any, Any, Any, float], list[float]] | None:
        """Return a function for one thread, or None if `available_actions` lacks an action that it reads.

        It takes a gesture state, C arrays of 68 landmarks and of the `available_actions`, and the frame's time.
        It advances the state, and gives the scores of raised brows, an open mouth, a smile and speech.
        """
        if not {*self.action_names, *BROW_ACTIONS, JAW_ACTION} <= set(available_actions):
            return None
        indices = ffi.new("int32_t[]", [available_actions.index(name) for name in self.action_names])
        networks = self.smile_network.c_for_floats, self.speech_network.c_for_floats
        brow_and_jaw_indices = [available_actions.index(name) for name in (*BROW_ACTIONS, JAW_ACTION)]
        struct = ffi.new("mien_gesture_model *", (len(indices), indices, brow_and_jaw_indices, *networks))
        scores = ffi.new("float[4]")

        def score_gestures(
            state: Any, landmarks: Any, actions: Any, time_s: float, _owners: Any = (self, indices)
        ) -> list[float]:  # `_owners` keeps the arrays of `struct` alive
            lib.mien_score_gestures(struct, state, landmarks, actions, time_s, scores)
            return ffi.unpack(scores, 4)

        return score_gestures
