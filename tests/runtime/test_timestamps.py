from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mien.video.timestamps import TimestampCorrector


def correct_all(timestamps_s, has_clock_jumps, origin_s=0.0):
    corrector = TimestampCorrector(1.0, origin_s, has_clock_jumps)
    return [corrector.correct_timestamp(*pair) for pair in pairwise([*timestamps_s, None])]


@pytest.mark.parametrize("has_clock_jumps", [False, True])
@pytest.mark.parametrize("outlier_s", [7680, 5, 0, None])
@pytest.mark.parametrize("index", [0, 1, 2])
def test_one_bad_timestamp_is_replaced(index, outlier_s, has_clock_jumps):
    timestamps_s = [0, 1, 2, 3, 4]
    timestamps_s[index] = outlier_s
    assert correct_all(timestamps_s, has_clock_jumps) == [0, 1, 2, 3, 4]


def test_a_long_step_is_a_clock_jump_only_in_a_format_that_has_them():
    timestamps_s = [0, 1, 9, 3600, 3602]
    assert correct_all(timestamps_s, has_clock_jumps=False) == timestamps_s
    assert correct_all(timestamps_s, has_clock_jumps=True) == [0, 1, 9, 10, 12]


@given(st.lists(st.none() | st.integers(-30, 30)), st.booleans(), st.sampled_from([None, 0.0, 5.0]))
def test_times_are_never_negative_and_strictly_increase(timestamps_s, has_clock_jumps, origin_s):
    times_s = correct_all(timestamps_s, has_clock_jumps, origin_s)
    assert all(0 <= earlier < later for earlier, later in pairwise(times_s))
