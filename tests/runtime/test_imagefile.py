import io
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from PIL import Image, features

from mien import InputError
from mien.imagefile import decode_image_frames, read_frames, read_image
from mien.opencv import cv2

BGR = cv2.resize(np.random.default_rng(0).integers(0, 256, (3, 4, 3), np.uint8), (64, 48))
GREY = cv2.cvtColor(BGR, cv2.COLOR_BGR2GRAY)
HAS_AVIF = "avif" in features.get_supported()
PHOTO = Image.fromarray(BGR[..., ::-1])


def encode_image(image: Image.Image, image_format: str, **options) -> bytes:
    file = io.BytesIO()
    image.save(file, image_format, **options)
    return file.getvalue()


def compute_mean_error(pixels: np.ndarray, expected: np.ndarray) -> float:
    assert (pixels.shape, pixels.dtype) == (expected.shape, np.uint8)
    return np.abs(pixels.astype(int) - expected).mean()


@pytest.mark.parametrize(
    ("mode", "image_format", "tolerance"),
    [
        ("RGB", "PNG", 0),
        ("RGBA", "PNG", 0),
        ("RGBA", "TIFF", 0),
        ("RGBA", "BMP", 0),
        ("RGB", "WEBP", 4),
        ("RGB", "JPEG", 4),
        ("CMYK", "JPEG", 4),
        ("CMYK", "TIFF", 1),
    ],
)
def test_colour_formats_give_the_same_pixels(mode, image_format, tolerance):
    data = encode_image(PHOTO.convert(mode), image_format)
    assert compute_mean_error(read_image(data), BGR) <= tolerance
    assert compute_mean_error(read_image(data, grey=True), GREY) <= tolerance + 0.01


@pytest.mark.parametrize("mode", ["L", "LA", "P"])
def test_grey_and_palette_images_are_exact(mode):
    data = encode_image(Image.fromarray(GREY).convert(mode), "PNG")
    assert compute_mean_error(read_image(data, grey=True), GREY) == 0
    assert compute_mean_error(read_image(data), np.dstack([GREY] * 3)) == 0


@pytest.mark.parametrize(
    ("image_format", "mode"),
    [("JPEG", "RGB"), ("PNG", "RGBA"), ("WEBP", "RGB"), ("TIFF", "RGB"), ("AVIF", "RGB")],
)
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [
        (2, Image.Transpose.FLIP_LEFT_RIGHT),
        (3, Image.Transpose.ROTATE_180),
        (6, Image.Transpose.ROTATE_90),
        (8, Image.Transpose.ROTATE_270),
    ],
)
def test_exif_rotation_is_applied(image_format, mode, orientation, stored):
    if image_format == "AVIF" and not HAS_AVIF:
        pytest.skip("this Pillow has no AVIF")
    exif = Image.Exif()
    exif[0x0112] = orientation
    assert (
        compute_mean_error(
            read_image(encode_image(PHOTO.convert(mode).transpose(stored), image_format, exif=exif)), BGR
        )
        < 4
    )


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_16_bit_samples_keep_their_brightness(bits, channels):
    plain = GREY if channels == 1 else BGR
    deep = np.rint(plain / 255 * (2**bits - 1)).astype(np.uint16)
    if channels == 4:
        deep = np.dstack([deep, np.full(GREY.shape, 65535, np.uint16)])
    assert (
        compute_mean_error(read_image(cv2.imencode(".png", deep)[1].tobytes(), grey=channels == 1), plain)
        == 0
    )


@pytest.mark.parametrize("plain", [GREY, BGR], ids=["grey", "colour"])
@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_a_hot_pixel_does_not_darken_the_rest(plain, suffix):
    deep = plain.astype(np.uint16) << 2
    deep[5, 5] = 65535
    assert (
        compute_mean_error(read_image(cv2.imencode(suffix, deep)[1].tobytes(), plain.ndim == 2), plain) < 0.1
    )


@pytest.mark.parametrize("orientation", [1, 3])
def test_a_tiff_may_hold_each_colour_in_a_plane(orientation):
    stored = np.rot90(BGR[..., ::-1], orientation - 1)
    planes = (stored.transpose(2, 0, 1).astype("<u2") * 257).tobytes()
    size = len(planes) // 3
    arrays = struct.pack("<9H", 16, 16, 16, 26, 26 + size, 26 + 2 * size, size, size, size)
    tags = {
        256: 64,
        257: 48,
        258: 8,
        259: 1,
        262: 2,
        273: 14,
        274: orientation,
        277: 3,
        278: 48,
        279: 20,
        284: 2,
    }
    entries = [struct.pack("<2H2I", tag, 3, 3 if tag in (258, 273, 279) else 1, tags[tag]) for tag in tags]
    start = struct.pack("<2sHI", b"II", 42, 26 + len(planes))
    data = b"".join([start, arrays, planes, struct.pack("<H", len(tags)), *entries, bytes(4)])
    assert compute_mean_error(read_image(data), BGR) == 0


def test_every_page_is_read_and_read_image_warns():
    data = encode_image(PHOTO, "TIFF", save_all=True, append_images=[Image.fromarray(GREY[:20])])
    (first, _), (second, _) = read_frames(data, grey=True)
    assert compute_mean_error(first, GREY) < 0.01
    assert compute_mean_error(second, GREY[:20]) == 0
    with pytest.warns(UserWarning, match="several frames"):
        read_image(data)


def test_a_photo_with_damaged_exif_or_a_gain_map_is_one_image():
    for data in (
        encode_image(PHOTO, "PNG", exif=b"Exif\0\0nonsense"),
        encode_image(PHOTO, "MPO", save_all=True, append_images=[PHOTO.resize((8, 8))]),
    ):
        ((pixels, _),) = read_frames(data)
        assert compute_mean_error(pixels, BGR) < 4


def test_transparent_pixels_are_composited_on_white():
    alpha = np.full(GREY.shape, 255, np.uint8)
    alpha[:, :20] = 0
    pixels = read_image(cv2.imencode(".png", np.dstack([BGR, alpha]))[1].tobytes() + b"Exif")
    assert (pixels[:, :20] == 255).all()
    assert compute_mean_error(pixels[:, 20:], BGR[:, 20:]) == 0


def test_the_format_is_detected_from_the_content(tmp_path):
    path = tmp_path / "Sánchez 얼굴.JPG"
    path.write_bytes(encode_image(PHOTO, "PNG"))
    assert compute_mean_error(read_image(path), BGR) == 0


def test_a_motion_photo_has_data_after_its_end():
    assert (
        compute_mean_error(
            read_image(encode_image(PHOTO, "JPEG") + np.random.default_rng(0).bytes(100_000)), BGR
        )
        < 4
    )


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "BMP", "TIFF"])
def test_a_truncated_file_is_refused(image_format):
    data = encode_image(PHOTO.resize((400, 300)), image_format)
    with pytest.raises(InputError, match="cut short"):
        read_image(data[: len(data) // 2])


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (None, "cannot be read"),
        (b"", "is empty"),
        (b"<html>", "not an image"),
        (b"\0\0\0\x18ftypheic", "HEIC"),
        (b"\0\0\0\x18ftypavif", "damaged" if HAS_AVIF else "is AVIF"),
        (encode_image(Image.fromarray(GREY.astype(np.float32)), "TIFF"), "float32"),
        (encode_image(Image.new("L", (30_001, 1)), "PNG"), "past the limit"),
    ],
    ids=["missing", "empty", "text", "heic", "avif", "float", "long"],
)
def test_errors_name_the_file_and_the_cause(tmp_path, data, problem):
    if data is not None:
        (tmp_path / "x.jpg").write_bytes(data)
    with pytest.raises(InputError, match=f"x.jpg .*{problem}"):
        read_image(tmp_path / "x.jpg")


@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")
def test_too_many_pixels_are_refused_before_they_are_allocated(tmp_path):
    data = bytearray(encode_image(PHOTO, "PNG"))
    data[16:24] = struct.pack(">II", 29_000, 29_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "x.png").write_bytes(data)
    script = (
        "import resource, sys, mien.imagefile, PIL.Image\n"
        "used = int(open('/proc/self/statm').read().split()[0]) * resource.getpagesize()\n"
        "resource.setrlimit(resource.RLIMIT_AS, (used + 2**28,) * 2)\n"
        "mien.imagefile.read_image(sys.argv[1])"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "x.png"], capture_output=True, text=True, timeout=60
    )
    assert "past the limit of 200 megapixels" in done.stderr


def test_a_jpeg_decoded_as_luma_is_upright_and_keeps_its_colour_after_deletion(tmp_path):
    exif, path = Image.Exif(), tmp_path / "x.jpg"
    exif[0x0112] = 6
    PHOTO.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif)
    [frame], expected_bgr = decode_image_frames(path), read_image(path)
    path.unlink()
    assert compute_mean_error(frame.pixels, GREY) < 2
    np.testing.assert_array_equal(frame.to_bgr(), expected_bgr)


def test_an_image_of_several_strips_is_exact():
    pixels = np.random.default_rng(0).integers(0, 256, (601, 1000, 3), np.uint8)
    image = Image.fromarray(pixels)
    np.testing.assert_array_equal(read_image(encode_image(image, "BMP")), pixels[..., ::-1])
    np.testing.assert_array_equal(read_image(encode_image(image, "BMP"), grey=True), image.convert("L"))
