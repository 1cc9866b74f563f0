from dataclasses import replace
from itertools import compress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

import oracles
import toys
from mien.detection.cascade import STORED_TYPES, Cascade
from mien.detection.scan import MAX_CANDIDATES, Grid, Scanner, build_pyramid, downsample_image
from mien.detection.schedule import LARGE_FACE_PERIODS_S, RESCAN_PERIOD_S, SMALL_FACE_PERIODS_S, ScanSchedule
from mien.errors import ModelError
from mien.image import Image
from mien.results import Box


def create_random_cascade(rng, feature: str, width: int, height: int, depth: int) -> Cascade:
    stages = np.c_[rng.integers(0, 3, (3, 2)), rng.integers(-60, 0, 3)].astype(np.int32)
    shape = stages[:, :2].sum(), depth
    if feature == "channel":
        tests = rng.integers((width // 2 - 1, height // 2 - 1, 4), size=(*shape, 2, 3))
        thresholds = rng.integers(8, size=shape)
    elif feature == "pixel":
        tests, thresholds = rng.integers(0, (width, height) * 2, (*shape, 4)), rng.normal(0, 10, shape)
    else:
        corners = np.sort(rng.integers(0, (width + 1, height + 1), (*shape, 3, 2, 2)), axis=-2)
        weights = rng.integers(-2, 3, (*shape, 3, 1))
        tests = np.concatenate(
            (corners[..., 0, :], corners[..., 1, :] - corners[..., 0, :], weights), axis=-1
        )
        thresholds = rng.normal(0, 0.3, shape)
    votes = rng.integers(-127, 128, (shape[0], 2**depth), np.int16)
    threshold_type, vote_type = STORED_TYPES[feature]
    arrays = tests.astype(np.int8), thresholds.astype(threshold_type), votes.astype(vote_type), stages
    return Cascade(width, height, 0, feature, *arrays, 0.01, 1.5, min_deviation=45 * (feature == "haar"))


def compute_reference_channels(grey: np.ndarray) -> tuple[np.ndarray, int]:
    """A window's channels, and its contrast."""
    blocks = sliding_window_view(grey, (4, 4))[::2, ::2]
    steps = [abs(np.diff(blocks, axis=axis)).sum(axis=(2, 3)) // 4 for axis in (3, 2)]
    channels = np.minimum(255, [blocks[..., 1:3, 1:3].sum(axis=(2, 3)) // 4, blocks.min(axis=(2, 3)), *steps])
    top, left = np.array(grey.shape) // 12
    inner = channels[2:, top : -top or None, left : -left or None].sum(axis=0)
    columns = inner.sum(axis=0) * (65535 // len(inner)) >> 16
    return channels, (columns.sum() * (65535 // len(columns)) >> 16) + 1


def compute_reference_margin(cascade: Cascade, window: np.ndarray, min_margin: int) -> int | None:
    inner = window[1:-1, 1:-1].astype(np.int64)
    contrast = np.sqrt(inner.size * (inner**2).sum() - inner.sum() ** 2)
    if cascade.feature == "haar" and contrast <= cascade.min_deviation * inner.size:
        return None
    grey = window.astype(int)
    seven_bits = np.minimum(grey, 3 * grey // 8 + 32)
    if cascade.feature == "channel":
        channels, contrast = compute_reference_channels(grey)

    def evaluate_test(test: list, threshold: float) -> bool:
        if cascade.feature == "channel":
            first, second = (channels[channel, y, x] for x, y, channel in test)
            return first - second > min(126, contrast * threshold * (threshold + 3) // 64)
        if cascade.feature == "pixel":
            return seven_bits[test[1], test[0]] - seven_bits[test[3], test[2]] > threshold
        return (
            sum(weight * grey[y : y + h, x : x + w].sum() for x, y, w, h, weight in test)
            >= threshold * contrast
        )

    votes = [
        int(
            table[
                int(
                    "".join(str(int(evaluate_test(*pair))) for pair in zip(tests, thresholds, strict=True)), 2
                )
            ]
        )
        for tests, thresholds, table in zip(
            cascade.tests.tolist(), cascade.thresholds.tolist(), cascade.votes, strict=True
        )
    ]
    inherited = 0
    for shared, own, threshold in cascade.stages.tolist():
        inherited += sum(votes[:shared])
        margin, votes = inherited + sum(votes[shared : shared + own]) - threshold, votes[shared + own :]
        if margin < min_margin:
            return None
    return margin


@pytest.mark.parametrize(
    ("feature", "depth"), [("channel", 4), ("pixel", 4), ("haar", 1), ("haar", 2), ("haar", 4)]
)
@pytest.mark.parametrize(
    ("width", "height", "columns", "rows"),
    [(24, 24, 37, 4), (9, 8, 2, 128), (96, 11, 256, 1), (13, 96, 17, 3)],
)
def test_the_kernels_agree_with_the_oracle(feature, depth, width, height, columns, rows):
    grey, compared = toys.create_image(1, 2 * rows + height - 2, 2 * columns + width - 2), 0
    windows = sliding_window_view(grey, (height, width))[::2, ::2]
    for seed, min_margin in enumerate((0, 0, 25)):
        cascade = create_random_cascade(np.random.default_rng(seed), feature, width, height, depth)
        margins = [
            [x, y, compute_reference_margin(cascade, windows[y, x], min_margin)]
            for y, x in np.ndindex(rows, columns)
        ]
        hits = (
            Scanner(cascade)
            .scan_tile(Image(grey), Grid(0, 0, 1, columns, rows), (), min_margin / 100)
            .tolist()
        )
        assert hits == [hit for hit in margins if hit[2] is not None]
        compared += len(hits)
    assert 0 < compared < 3 * rows * columns


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.integers(-40, 40), st.integers(-40, 40), st.integers(4, 40), st.sampled_from([1, 3, 4]), st.booleans()
)
def test_a_downsampled_pixel_is_the_mean_of_four_samples(x, y, quarters, channels, red_first):
    pixels = np.random.default_rng(quarters).integers(0, 256, (30, 41, channels), np.uint8)
    bgr = pixels[..., 2::-1] if red_first else pixels[..., :3]
    grey = pixels[..., 0] if channels == 1 else (bgr @ np.array([3735, 19235, 9798]) + 2**14) >> 15
    step = quarters << 13
    samples = [
        oracles.sample_line(grey, (x << 16) + step // 2, (y << 16) + step // 2 + i * step, step, 0, 38)
        for i in range(14)
    ]
    expected = (np.reshape(samples, (7, 2, 19, 2)).sum(axis=(1, 3)) + 2) // 4
    image = Image(pixels, "rgb" if red_first else "bgr")
    np.testing.assert_array_equal(downsample_image(image, x, y, quarters / 4, 19, 7), expected)


def test_a_tracked_box_is_masked_in_the_tile():
    scanner, image = Scanner(toys.create_cascade()), Image(np.zeros((200, 200), np.uint8))
    scanner.scan_tile(image, Grid(10, 20, 2, 20, 20), [Box(-50, 30, 71, 20), Box(70, 60, 1e4, 4)])
    expected = np.zeros((40, 40), np.uint8)
    expected[5:15, :5] = expected[20:22, 30:] = 128
    np.testing.assert_array_equal(scanner.grey[:40, :40], expected)


def create_square_detector() -> Cascade:
    """Accepts a window whose middle is bright and whose rim is dark, one fern for each side."""
    sides = np.array([[(5, 8, 1, 8)], [(10, 8, 14, 8)], [(8, 5, 8, 1)], [(8, 10, 8, 14)]], np.int8).repeat(
        4, axis=1
    )
    votes = np.eye(16, dtype=np.int16)[[15] * 4]
    return Cascade(
        16,
        16,
        3,
        "pixel",
        sides,
        np.full((4, 4), 40, np.float32),
        votes,
        np.array([[4, 0, 4]], np.int32),
        1,
        1.2,
    )


def draw_squares(boxes: list[Box], width: int = 640, height: int = 480) -> Image:
    grey = np.zeros((height, width), np.uint8)
    for x, y, w, h in boxes:
        grey[y : y + h, x : x + w] = 255
    return Image(grey)


def test_objects_are_found_at_every_size_edge_and_seam():
    boxes = [Box(1, 1, 20, 20), Box(1000, 500, 20, 20), Box(1300, 100, 300, 300), Box(1935, 640, 60, 60)]
    found = Scanner(create_square_detector()).scan(draw_squares(boxes, 2000, 702), 20)
    for box in boxes:
        assert any(one.box.overlap(box) > 0.8 and 0.6 < one.box.w / box.w < 1.6 for one in found)
    assert all(any(one.box.overlap(box) > 0.6 for box in boxes) for one in found)


@pytest.mark.parametrize("min_neighbours", [1, 3])
def test_grouping_agrees_with_the_oracle(min_neighbours):
    cascade = replace(toys.create_cascade(), min_neighbours=min_neighbours)
    scanner, image = Scanner(cascade), Image(toys.create_image(0, 40, 50))
    grids, side = [Grid(0, 0, 1, 15, 10), Grid(1, 2, 1.3, 10, 7)], cascade.box_size[0]
    windows = [
        (
            Box(*(np.add(grid[:2], grid.zoom * (2 * hit[:2] + 1)) - 0.5), *[side * grid.zoom] * 2),
            hit[2] * 0.01,
        )
        for grid in grids
        for hit in scanner.scan_tile(image, grid).copy()
    ]
    expected = []
    while windows:
        best, score = max(windows, key=lambda window: window[1])
        shared = [box.overlap(best) * min(box.w, best.w) ** 2 for box, _ in windows]
        same = [
            area >= 0.4 * (box.w**2 + best.w**2 - area)
            for area, (box, _) in zip(shared, windows, strict=True)
        ]
        boxes, scores = zip(*compress(windows, same), strict=True)
        expected += [(*np.average(boxes, 0, np.add(scores, 1)), score, len(boxes))] * (
            len(boxes) >= min_neighbours
        )
        windows = list(compress(windows, np.logical_not(same)))
    assert len(expected) > 3
    np.testing.assert_allclose([(*one.box, *one[1:]) for one in scanner.scan_tiles(image, grids)], expected)


def test_small_objects_and_tiny_images_give_nothing():
    scanner = Scanner(create_square_detector())
    assert scanner.scan(draw_squares([Box(100, 100, 20, 20)]), 80) == []
    assert scanner.scan(draw_squares([], 1, 1), 1e-3) == scanner.scan(draw_squares([]), 1e30) == []


def test_a_cascade_that_accepts_everything_gives_a_bounded_list():
    lax = replace(create_square_detector(), stages=np.array([[4, 0, -9]], np.int32))
    assert 100 < len(Scanner(lax).scan(Image(toys.create_image(0, 160, 200)), 1)) <= MAX_CANDIDATES


def replace_element(array: np.ndarray, value: float, at: int = 0) -> np.ndarray:
    copy = array.copy()
    copy.flat[at] = value
    return copy


@pytest.mark.parametrize("feature", ["channel", "pixel", "haar"])
@pytest.mark.parametrize(
    "change",
    [
        lambda c: {"tests": replace_element(c.tests, 17)},
        lambda c: {"tests": replace_element(c.tests, -1, 1)},
        lambda c: {"tests": c.tests[1:]},
        lambda c: {"votes": c.votes[:, :2].copy()},
        lambda c: {"thresholds": replace_element(c.thresholds, 8 if c.feature == "channel" else np.nan)},
        lambda c: {"stages": replace_element(c.stages, 3)},
        lambda c: {"stages": replace_element(replace_element(c.stages, -1), 4, 1)},
        lambda c: {"stages": replace_element(c.stages, -(2**31), 2)},
        lambda c: {"width": 97},
        lambda c: {"margin": 8},
        lambda c: {"scale_step": 1.0},
        lambda c: {"feature": "lbp"},
    ],
)
def test_an_unsafe_cascade_is_refused(feature, change):
    cascade = toys.create_cascade(feature=feature)
    with pytest.raises(ModelError):
        replace(cascade, **change(cascade))


def test_channel_ferns_answer_more_alike_than_pixels_at_a_quarter_of_the_contrast():
    grey, tile = toys.create_image(0, 120, 160), Grid(0, 0, 1, 70, 50)

    def measure_agreement(feature):
        scanner = Scanner(toys.create_cascade(feature=feature))
        full, faint = (
            {*map(tuple, scanner.scan_tile(Image(one), tile)[:, :2])} for one in (grey, 96 + grey // 4)
        )
        return len(full & faint) / len(full | faint)

    assert 1 - measure_agreement("channel") < (1 - measure_agreement("pixel")) / 1.5


class RecordingScanner(Scanner):
    """A schedule over 640×480 frames, and the windows that it scanned in each."""

    def __init__(self, min_size: float, fps: float = 30):
        super().__init__(create_square_detector())
        self.schedule, self.windows, self.step_s = ScanSchedule(self, 640, 480, min_size), [], 1 / fps

    def scan_tile(self, image, tile, known, min_margin):
        self.windows[-1] += tile.columns * tile.rows
        return super().scan_tile(image, tile, known, min_margin)

    def process_frame(self, image: Image, tracked=()):
        self.windows.append(0)
        is_due = self.schedule.advance_time(self.step_s, bool(tracked))
        return self.schedule.scan_pending(image, list(tracked)) if is_due else []


@pytest.mark.parametrize("fps", [0.2, 5, 30, 240])
def test_new_objects_are_found_in_one_period_at_any_frame_rate(fps):
    rng, scanner = np.random.default_rng(1), RecordingScanner(48, fps)
    for size, round_s in [(90, LARGE_FACE_PERIODS_S[0]), (48, SMALL_FACE_PERIODS_S[0])] * 4:
        box = Box(*rng.integers(0, 390, 2).tolist(), size, size)
        assert not any(scanner.process_frame(draw_squares([])) for _ in range(int(1.4 * fps) + 1))
        image = draw_squares([box])
        found = [one for _ in range(int(round_s * fps) + 1) for one in scanner.process_frame(image)]
        assert any(one.box.overlap(box) > 0.8 for one in found)


def test_a_tracked_object_is_no_candidate():
    image = Image(draw_squares([Box(100, 100, 90, 90)]).pixels | 128)
    assert RecordingScanner(48).process_frame(image)
    assert not RecordingScanner(48).process_frame(image, [Box(95, 95, 100, 100)])


def test_the_tracking_margin_delays_a_marginal_object_until_the_rescan_but_only_while_tracking():
    def measure_delay_s(tracking_margin, tracked):
        scanner, box = RecordingScanner(80, fps=10), Box(400, 100, 90, 90)
        scanner.cascade = replace(scanner.cascade, tracking_margin=tracking_margin)
        scanner.process_frame(draw_squares([]), tracked)
        return next(index for index in range(200) if scanner.process_frame(draw_squares([box]), tracked)) / 10

    tracked = [Box(50, 300, 90, 90)]
    assert measure_delay_s(0, tracked) < 0.5 and measure_delay_s(1, []) < 0.5
    assert RESCAN_PERIOD_S - 1 < measure_delay_s(1, tracked) < RESCAN_PERIOD_S + 1


def test_every_size_is_scanned_while_tracking_and_intermediate_ones_less_often():
    scanner, scene, zooms = RecordingScanner(80), toys.create_image(0, 480, 1000), []
    scan_tile = scanner.scan_tile
    scanner.scan_tile = lambda image, tile, *rest: zooms.append(tile.zoom) or scan_tile(image, tile, *rest)
    for index in range(150):
        scanner.process_frame(Image(scene[:, 2 * index :][:, :640]), [Box(0, 0, 9, 9)])
    counts = np.unique(zooms, return_counts=True)[1]
    assert len(counts) == len(list(build_pyramid(scanner.cascade, 640, 480, 80)))
    assert 2 < counts[1] < counts[2] / 2


def test_only_the_first_frame_gets_a_full_scan():
    scanner, scene = RecordingScanner(24), toys.create_image(0, 480, 900)
    for index in range(60):
        scanner.process_frame(Image(scene[:, 4 * index :][:, :640]))
    whole, *later = scanner.windows
    assert whole == sum(grid.columns * grid.rows for grid in build_pyramid(scanner.cascade, 640, 480, 24))
    assert max(later) < whole / 2 < whole < sum(later)


@pytest.mark.parametrize("noise", [0, 2, 5])
def test_an_unchanging_room_is_hardly_scanned_until_its_rescan_is_due(noise):
    rng, scanner, room = np.random.default_rng(0), RecordingScanner(48, fps=5), toys.create_image(0, 480, 640)
    for _ in range(round(5 * (RESCAN_PERIOD_S + 2))):
        scanner.process_frame(Image((room + rng.normal(0, noise, room.shape)).clip(0, 255).astype(np.uint8)))
    whole, *later = scanner.windows
    assert sum(later[: round(5 * RESCAN_PERIOD_S) - 3]) < whole / 2 < whole <= sum(later)


def test_a_change_is_scanned_where_it_is_however_slowly_it_comes():
    scanner, box = RecordingScanner(80, fps=4), Box(400, 100, 90, 90)
    for level in range(12):
        scanner.process_frame(Image(draw_squares([box]).pixels // 255 * level))
    whole, *later = scanner.windows
    assert 0 < max(later) < whole / 3


def test_a_swaying_person_causes_no_scan_and_a_new_object_beside_them_does():
    scanner, face, new_object = RecordingScanner(80, fps=2), Box(100, 100, 120, 120), Box(400, 100, 80, 80)
    for shift in (0, 8, -8, 8):
        body = Box(50 + shift, 220, 220, 260)
        scanner.process_frame(draw_squares([body, face._replace(y=100 + 3 * shift)]), [face])
    assert not any(scanner.windows[1:])
    assert any(
        one.box.overlap(new_object) > 0.8
        for one in scanner.process_frame(draw_squares([body, new_object]), [face])
    )
