import ctypes
import mmap
import weakref

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mien
import oracles
from mien._kernels import lib
from mien.component import get_pointer
from mien.detection.scan import downsample_image
from mien.image import MAX_SIDE, FrameViewer, Image

BGR = np.random.default_rng(0).integers(0, 256, (37, 53, 3), np.uint8)
GREY = cv2.cvtColor(BGR, cv2.COLOR_BGR2GRAY)
BGRA = np.dstack([BGR, GREY[::-1]])


def sample_line(image, x, y, dx, dy, count):
    grey = np.full(count + 64, 77, np.uint8)
    lib.mien_sample_lines(image.c, (x, y), 1, dx, dy, count, get_pointer(grey))
    assert (grey[count:] == 77).all()
    return grey[:count]


def sample_grey(image):
    return np.array([sample_line(image, 0, y << 16, 1 << 16, 0, image.width) for y in range(image.height)])


def make_read_only(array):
    return np.frombuffer(array.tobytes(), np.uint8).reshape(array.shape)


VIEWS = {
    "whole": lambda array: array,
    "cropped": lambda array: array[3:-5, 7:-2],
    "upside down": lambda array: array[::-1],
    "mirrored": lambda array: array[:, ::-1],
    "every other row": lambda array: array[::2],
    "every third column": lambda array: array[:, ::3],
    "turned": np.rot90,
    "fortran": np.asfortranarray,
    "read-only": make_read_only,
    "read-only and cropped": lambda array: make_read_only(array)[1:, 1:],
    "one row repeated": lambda array: np.broadcast_to(array[:1], array.shape),
    "one row": lambda array: array[4:5],
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("pixels", [GREY, GREY[..., None], BGR, BGRA], ids=["grey", "HxWx1", "bgr", "bgra"])
def test_every_layout_reads_as_opencvs_grey(pixels, view):
    assert np.array_equal(sample_grey(Image(view(pixels))), view(GREY))


@pytest.mark.parametrize("pixels", [BGR[..., ::-1], BGRA[..., [2, 1, 0, 3]]], ids=["rgb", "rgba"])
def test_red_may_come_first(pixels):
    assert np.array_equal(sample_grey(Image(pixels, "rgb")), GREY)


def test_one_channel_of_a_colour_image_is_grey():
    assert np.array_equal(sample_grey(Image(BGR[..., 1])), BGR[..., 1])


@pytest.mark.parametrize("pixels", [GREY, BGR, BGRA])
def test_a_single_pixel_is_an_image(pixels):
    assert (sample_grey(Image(pixels[:1, :1])) == GREY[0, 0]).all()


def test_a_padded_plane_is_not_copied():
    assert np.shares_memory(Image(GREY[:30, :40]).pixels, GREY)


positions = st.integers(-20 << 16, 70 << 16)
steps = st.integers(-3 << 16, 3 << 16) | st.integers(-4000, 4000) | st.just(0)


@settings(max_examples=400, deadline=None, derandomize=True)
@given(st.sampled_from([GREY, BGR, BGRA]), positions, positions, steps, steps, st.integers(0, 600))
def test_a_line_matches_the_oracle(pixels, x, y, dx, dy, count):
    line = x, y, dx, dy, count
    assert np.array_equal(sample_line(Image(pixels), *line), oracles.sample_line(GREY, *line))


@pytest.mark.parametrize("pixels", [GREY, BGR, BGRA], ids=["grey", "bgr", "bgra"])
def test_a_grid_of_lines_matches_the_oracle_at_every_step_and_position(pixels):
    """Dense, flat grids inside the image are read by lookups, and the others pixel by pixel."""
    rng, tiled = np.random.default_rng(0), np.tile(np.atleast_3d(pixels), (4, 4, 1))[::-1]
    image, grey = Image(tiled), np.tile(GREY, (4, 4))[::-1]
    for _ in range(300):
        x, y, dx, dy = (65536 * rng.uniform((0, 0, -2.2, -0.4), (212, 148, 2.2, 0.4))).astype(int).tolist()
        dy, length = dy * int(rng.integers(2)), int(rng.integers(14, 50))
        starts = [(x - row * dy, y + row * dx) for row in range(30)]
        actual = np.empty((30, length), np.uint8)
        lib.mien_sample_lines(image.c, sum(starts, ()), 30, dx, dy, length, get_pointer(actual))
        assert np.array_equal(actual, [oracles.sample_line(grey, *start, dx, dy, length) for start in starts])


@settings(deadline=None, derandomize=True)
@given(st.tuples(*[st.integers(-(2**31), 2**31 - 1)] * 4))
def test_no_line_reads_outside_the_image(line):
    surround = np.zeros((30, 30, 3), np.uint8)
    surround[10:20, 10:20] = 200
    assert (sample_line(Image(surround[10:20, 10:20]), *line, 300) == 200).all()


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("row_step", [1, -1])
def test_no_vector_load_leaves_the_images_memory(channels, row_step):
    """The image lies between two inaccessible pages, so a load past either end crashes."""
    page, rng = mmap.PAGESIZE, np.random.default_rng(0)
    memory = np.frombuffer(mmap.mmap(-1, (channels + 2) * page), np.uint8)
    for guard in (memory[:page], memory[-page:]):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard.ctypes.data), ctypes.c_size_t(page), 0) == 0
    memory[page:-page] = 200
    image = Image(memory[page:-page].reshape(32, -1, channels)[::row_step])
    for _ in range(1500):
        x, y, dx, dy = rng.uniform((-3, -3, -2.2, -0.3), (image.width, 35, 2.2, 0.3))
        line = (int(65536 * value) for value in (x, y, dx, dy))
        assert (sample_line(image, *line, int(rng.integers(16, 40))) == 200).all()
        assert (downsample_image(image, x, y, 2 * abs(dx), int(rng.integers(1, 70)), 3) == 200).all()


@pytest.mark.parametrize(
    ("pixels", "remedy"),
    [
        (None, "check that the file was read"),
        ([[1, 2]], "numpy.asarray"),
        (GREY.astype(np.uint16), "scale it to 0..255"),
        (GREY / 255, "scale it to 0..255"),
        (GREY > 0, "uint8"),
        (GREY[0], "H×W"),
        (BGR[None], "H×W"),
        (BGR[..., :2], "1, 3 or 4 channels"),
        (BGR.transpose(2, 0, 1), "1, 3 or 4 channels"),
        (GREY[:0], "not empty"),
        (np.broadcast_to(np.uint8(0), (1, MAX_SIDE + 1)), "scale it down"),
        (np.broadcast_to(np.uint8(0), (20_000, 20_000)), "scale it down"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_remedy(pixels, remedy):
    with pytest.raises(mien.InputError, match=remedy):
        Image(pixels)


def test_an_unknown_order_is_refused():
    with pytest.raises(mien.InputError, match="'bgr' or 'rgb'"):
        Image(BGR, "RGB")


def test_a_viewer_follows_every_change_of_layout():
    viewer, padded = FrameViewer("bgr"), np.pad(BGR, ((0, 0), (0, 5), (0, 0)))
    frames = (
        BGR,
        255 - BGR,
        BGR[::-1],
        padded[:, :53],
        BGR,
        GREY,
        np.asfortranarray(GREY),
        GREY,
        BGRA,
        BGR[:, :1],
    )
    for frame in (*frames, *(frame.copy() for frame in frames for _ in range(2))):
        assert np.array_equal(sample_grey(viewer.view_frame(frame)), sample_grey(Image(frame)))


@pytest.mark.parametrize("frame", [None, BGR.astype(np.int8), BGR.astype(float)])
def test_a_viewer_checks_each_frame(frame):
    viewer = FrameViewer("bgr")
    viewer.view_frame(BGR)
    with pytest.raises(mien.InputError, match="an image must be"):
        viewer.view_frame(frame)


def test_a_viewer_keeps_no_frame_alive():
    """A camera cannot take back a mapped buffer that is still held."""
    viewer = FrameViewer("bgr")
    for _ in range(2):
        frame = BGR.copy()
        held = weakref.ref(frame)
        viewer.view_frame(frame)
        del frame
        assert held() is None
