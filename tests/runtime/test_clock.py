import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mien import InputError
from mien.tracking import FrameClock


def find_gap_indices(steps_s):
    clock = FrameClock()
    assert clock.advance(0.0)
    return [index for index, time_s in enumerate(np.cumsum(steps_s).tolist()) if clock.advance(time_s)]


@given(st.floats(0.2, 240), st.lists(st.floats(0.8, 1.2), min_size=1, max_size=30))
def test_a_steady_source_has_no_gap_at_any_rate(fps, jitter):
    assert find_gap_indices(np.array(jitter) / fps) == []


@given(st.floats(0.2, 240))
def test_a_stall_is_a_gap_and_a_dropped_frame_is_not(fps):
    step_s, stall_s = 1 / fps, max(1.1, 3 / fps)
    assert find_gap_indices([step_s] * 5 + [2 * step_s, step_s, stall_s, step_s, step_s, stall_s]) == [7, 10]


def test_time_may_repeat_briefly_but_not_decrease():
    assert find_gap_indices([0.1, 0, 0, -0.05, 0.1]) == [3]


def test_a_source_that_slows_down_soon_has_no_gaps():
    assert find_gap_indices([0.03] * 10 + [2] * 10) == [10, 11, 12]


@pytest.mark.parametrize(
    ("step", "problem"),
    [(0, "own time in seconds"), (1000 / 30, "milliseconds"), (1000 / 120, "milliseconds")],
)
def test_times_that_are_not_in_seconds_are_refused(step, problem):
    with pytest.raises(InputError, match=problem):
        find_gap_indices([step] * 5)


def test_repeated_stalls_and_repeated_times_of_a_working_source_are_accepted():
    assert find_gap_indices([0.1] + [20] * 10 + [0, 0, 0.1] * 10)[-1] == 10


@pytest.mark.parametrize("time_s", [np.nan, np.inf, -np.inf, None, "1.0"])
def test_an_invalid_time_is_refused_and_leaves_the_clock_unchanged(time_s):
    clock = FrameClock()
    clock.advance(1.0)
    with pytest.raises(InputError, match=r"time_s is .*seconds"):
        clock.advance(time_s)
    assert (clock.advance(1.5), clock.step_s) == (False, 0.5)
