"""The timeline plot: for each face, its label as a ribbon above its stacked probabilities."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from mien.opencv import cv2
from mien_device.console import format_clock
from mien_device.drawing import TEXT_COLOUR, draw_text, measure_text_width, write_image
from mien_device.palette import build_palette, parse_bgr
from mien_device.recognition import Result
from mien_device.sinks.sink import Sink
from mien_device.timeline import Timeline, TrackHistory

MAX_PANELS = 8

_WIDTH, _LEFT, _RIGHT = 1600, 96, 1552
_HEADER_HEIGHT, _PANEL_HEIGHT, _RIBBON_HEIGHT, _AREA_HEIGHT, _LINE_HEIGHT = 84, 344, 28, 220, 32
_TEXT_PX = 17
_GREY, _BACKGROUND, _WHITE = parse_bgr("#667080"), parse_bgr("#f6f7f9"), parse_bgr("#ffffff")
_TICK_INTERVALS_S = (
    *(0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30),
    *(60 * minutes for minutes in (1, 2, 5, 10, 15, 30, 60, 120, 360, 1440)),
)


class Plot(Sink):
    def __init__(self, path: Path, labels: Sequence[str], neutral_label: str | None) -> None:
        self._path, self._labels, self._neutral_label = path, labels, neutral_label
        self._timeline = Timeline()
        self._source_names: dict[str, None] = {}

    def write_result(self, result: Result) -> None:
        if result.source.kind != "image":
            self._source_names[result.source.name] = None
            self._timeline.add(result)

    def close(self) -> None:
        if self._source_names:
            write_image(self._path, self._draw_plot())

    def _draw_plot(self) -> np.ndarray:
        tracks = self._timeline.select_longest_tracks(MAX_PANELS)
        has_one_source = len(self._source_names) == 1
        title = "Facial expressions"
        if has_one_source:
            title += f" in {Path(next(iter(self._source_names))).name}"
        if self._timeline.track_count > len(tracks):
            title += f" (the {len(tracks)} faces seen longest, of {self._timeline.track_count})"
        strips = [_create_canvas(_HEADER_HEIGHT), _draw_legend(self._labels)]
        draw_text(strips[0], title if tracks else f"{title}: no face found", (_LEFT, 56), 26, TEXT_COLOUR)
        for track in tracks:
            heading = f"Face {track.id}" + ("" if has_one_source else f" in {track.source}")
            strips.append(self._draw_panel(track, heading, max(self._timeline.end_s, 0.1)))
        return np.vstack([*strips, _create_canvas(16)])

    def _draw_panel(self, track: TrackHistory, heading: str, end_s: float) -> np.ndarray:
        panel = _create_canvas(_PANEL_HEIGHT)
        draw_text(panel, heading, (_LEFT, 34), _TEXT_PX + 2, TEXT_COLOUR)
        colours = np.array([parse_bgr(colour) for colour in build_palette(self._labels).values()], float)
        is_neutral = np.array([label == self._neutral_label for label in self._labels])
        colours[is_neutral] = (
            0.45 * colours[is_neutral] + 0.55 * 255
        )  # lighter, so that expressions stand out
        probabilities = _resample_probabilities(track, end_s)

        ribbon = panel[46 : 46 + _RIBBON_HEIGHT, _LEFT:_RIGHT]
        label_indices = np.where(probabilities.any(axis=1), probabilities.argmax(axis=1), -1)
        ribbon[:] = np.vstack([colours, _BACKGROUND])[label_indices]
        _draw_run_labels(ribbon, label_indices, self._labels)

        top = 52 + _RIBBON_HEIGHT
        order = np.argsort(is_neutral, kind="stable")  # expressions rise from the axis
        panel[top : top + _AREA_HEIGHT, _LEFT:_RIGHT] = _draw_stacked_area(
            probabilities[:, order], colours[order]
        )
        _draw_axes(panel, top, end_s)
        return panel


def _create_canvas(height: int) -> np.ndarray:
    return np.full((height, _WIDTH, 3), 255, np.uint8)


def _draw_legend(labels: Sequence[str]) -> np.ndarray:
    lines, x = [_create_canvas(_LINE_HEIGHT)], _LEFT
    for label, colour in build_palette(labels).items():
        width = measure_text_width(label, _TEXT_PX) + 56
        if x + width > _WIDTH:
            lines, x = [*lines, _create_canvas(_LINE_HEIGHT)], _LEFT
        cv2.circle(lines[-1], (x + 8, 12), 8, parse_bgr(colour), cv2.FILLED, cv2.LINE_AA)
        draw_text(lines[-1], label, (x + 24, 18), _TEXT_PX, TEXT_COLOUR)
        x += width
    return np.vstack(lines)


def _resample_probabilities(track: TrackHistory, end_s: float) -> np.ndarray:
    """Return the probabilities at each pixel column, and zeros where the face was out of view."""
    times_s, probabilities = track.compute_series()
    columns_s = np.linspace(0, end_s, _RIGHT - _LEFT)
    columns = np.column_stack([np.interp(columns_s, times_s, series) for series in probabilities.T])
    spacing_s = np.median(np.diff(times_s)) if len(times_s) > 1 else 0.0
    radius_s = max(1.5 * spacing_s, columns_s[1])
    sample_counts = np.searchsorted(times_s, columns_s + radius_s) - np.searchsorted(
        times_s, columns_s - radius_s
    )
    return columns * (sample_counts > 0)[:, None]


def _draw_stacked_area(probabilities: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """Weight each band's colour by its coverage of the pixel, which anti-aliases the edges."""
    row_heights = np.arange(_AREA_HEIGHT - 1, -1, -1)[:, None]
    area = np.full((_AREA_HEIGHT, len(probabilities), 3), _BACKGROUND, float)
    lower_coverage = np.zeros(area.shape[:2])
    for tops, colour in zip(probabilities.cumsum(axis=1).T * _AREA_HEIGHT, colours, strict=True):
        coverage = np.clip(tops - row_heights, 0, 1)
        area += (coverage - lower_coverage)[..., None] * (colour - _BACKGROUND)
        lower_coverage = coverage
    return area.round()


def _draw_run_labels(ribbon: np.ndarray, label_indices: np.ndarray, labels: Sequence[str]) -> None:
    edges = [0, *np.flatnonzero(np.diff(label_indices)) + 1, len(label_indices)]
    for start, end in pairwise(edges):
        label = labels[label_indices[start]]
        free_width = end - start - measure_text_width(label, 15)
        if label_indices[start] >= 0 and free_width > 8:
            draw_text(ribbon, label, (start + free_width / 2, 19), 15, TEXT_COLOUR)


def _draw_axes(panel: np.ndarray, top: int, end_s: float) -> None:
    bottom = top + _AREA_HEIGHT
    for fraction in (0.0, 0.5, 1.0):
        text, y = f"{fraction:.0%}", bottom - fraction * _AREA_HEIGHT
        draw_text(panel, text, (_LEFT - 12 - measure_text_width(text, 15), y + 5), 15, _GREY)
    middle = panel[top + _AREA_HEIGHT // 2, _LEFT:_RIGHT]
    middle[:] = (middle + np.array(_WHITE)) // 2
    cv2.line(panel, (_LEFT, bottom), (_RIGHT - 1, bottom), _GREY)
    step_s = next((step for step in _TICK_INTERVALS_S if end_s / step <= 12), 86400 * (end_s // 864_000))
    for time_s in np.arange(0, end_s + 1e-6, step_s):
        x = round(_LEFT + time_s / end_s * (_RIGHT - 1 - _LEFT))
        text = f"{time_s:g} s" if step_s < 30 else format_clock(time_s)
        cv2.line(panel, (x, bottom), (x, bottom + 6), _GREY)
        draw_text(panel, text, (x - measure_text_width(text, 15) / 2, bottom + 26), 15, _GREY)
