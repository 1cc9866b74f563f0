from types import SimpleNamespace

import numpy as np
import pytest

from mien_device import timeline
from mien_device.recognition import Result
from mien_device.sources.source import Source


def test_a_long_run_with_many_short_tracks_uses_bounded_memory(monkeypatch):
    monkeypatch.setattr(timeline, "MAX_POINTS", 64)
    history, source = timeline.Timeline(), Source("camera", "live", list)
    for frame in range(3000):
        smile = float(frame >= 2000)
        faces = [
            SimpleNamespace(id=id, probabilities={"a": 1 - smile, "b": smile}) for id in (0, 1 + frame // 10)
        ]
        history.add(Result(source, frame, frame / 30, faces))
    assert (history.track_count, len(history.select_longest_tracks(1000))) == (301, timeline.MAX_TRACKS + 2)
    [longest_track] = history.select_longest_tracks(1)
    times_s, probabilities = longest_track.compute_series()
    assert (longest_track.id, 32 < len(times_s) <= 64) == (0, True)
    assert times_s[np.argmax(probabilities[:, 1] > 0.5)] == pytest.approx(2000 / 30, abs=2)
