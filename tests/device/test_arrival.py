import numpy as np
import pytest

from mien_device.sources.arrival import CaptureTimeEstimator


def estimate_times(arrivals_s):
    estimator = CaptureTimeEstimator(1 / 30)
    times_s = np.array([estimator.estimate_time(100 + arrival_s) for arrival_s in arrivals_s])
    assert (np.diff(times_s) > 0).all()
    return times_s - times_s[0]


@pytest.mark.parametrize("fps", [10, 15, 25, 30, 60])
@pytest.mark.parametrize("transfer_s", [0.0005, 0.005])
def test_bursts_are_spread_over_the_time_in_which_they_were_captured(fps, transfer_s):
    captured_s = np.arange(20 * fps) / fps + 0.001
    arrivals_s = np.ceil(captured_s / 0.4) * 0.4
    for index in range(1, len(arrivals_s)):
        arrivals_s[index] = max(arrivals_s[index], arrivals_s[index - 1] + transfer_s)
    errors_s = (estimate_times(arrivals_s) - captured_s)[2 * fps :]
    assert np.ptp(errors_s) < 0.05


@pytest.mark.parametrize("fps", [0.2, 5, 30, 120])
def test_a_steady_stream_keeps_its_rate(fps):
    captured_s = np.arange(200) / fps
    jitter_s = np.random.default_rng(0).uniform(0, 0.2 / fps, 200)
    assert np.ptp((estimate_times(captured_s + jitter_s) - captured_s)[20:]) < 1.3 / fps


@pytest.mark.parametrize(("first_fps", "second_fps"), [(30, 8), (5, 30)])
def test_a_change_of_rate_causes_no_gap_and_no_drift(first_fps, second_fps):
    arrivals_s = np.cumsum([1 / first_fps] * 100 + [1 / second_fps] * 300)
    assert np.ptp(estimate_times(arrivals_s) - arrivals_s) < 0.25


def test_an_outage_is_a_gap_only_if_frames_were_lost():
    captured_s = np.arange(300) / 30
    is_delayed = (captured_s > 3) & (captured_s < 6)
    assert np.diff(estimate_times(np.where(is_delayed, 6, captured_s))).max() < 0.07
    assert np.diff(estimate_times(captured_s[~is_delayed])).max() == pytest.approx(3, abs=0.07)
