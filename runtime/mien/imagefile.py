"""Reading image files as arrays, on the device and in the trainer."""

import io
import os
import re
import warnings
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from mien.errors import InputError
from mien.frame import Frame
from mien.image import MAX_PIXELS, MAX_SIDE

_ANIMATION_SUFFIXES = {".apng", ".avif", ".gif", ".png", ".webp"}
IMAGE_SUFFIXES = frozenset(
    _ANIMATION_SUFFIXES
    | {".bmp", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pgm", ".pnm", ".ppm", ".tif", ".tiff"}
    | {".heic", ".heif", ".jxl"}  # so that these are reported, not skipped
)
MAX_FILE_BYTES = 1_000_000_000

_STRIP_PIXELS = 8 * MAX_SIDE
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "WEBP", "TIFF", "JPEG2000")
_SIGNATURES = {"AVIF": rb"....ftyp.*avi[fs]", "HEIC": rb"....ftyp(he|mif)", "JPEG XL": rb"\xff\n|....JXL"}
_TOO_LARGE = f"is past the limit of {MAX_PIXELS // 10**6} megapixels and {MAX_SIDE} px a side; scale it down"
_ORIENTATION, _SUBFILE_TYPE, _BITS_PER_SAMPLE, _PLANAR, _TILE_WIDTH = 274, 254, 258, 284, 322  # TIFF's tags
_TRANSPOSES = {2: 0, 3: 3, 4: 1, 5: 5, 6: 4, 7: 6, 8: 2}  # from EXIF's numbers to Pillow's

ImageSource = str | os.PathLike[str] | bytes


def read_image(source: ImageSource, grey: bool = False) -> np.ndarray:
    """Read a file, or its bytes, as a viewer shows it: upright uint8, H×W if `grey` and else H×W×3 BGR."""
    frames = read_frames(source, grey)
    pixels, _ = next(frames)
    if next(frames, None):
        warnings.warn(f"{_get_name(source)} holds several frames; read_frames gives them all", stacklevel=2)
    return pixels


def read_frames(source: ImageSource, grey: bool = False) -> Generator[tuple[np.ndarray, float], None, None]:
    """Like `read_image`, for each frame of an animation or page of a TIFF, with its time in seconds."""
    yield from ((frame.pixels, frame.time_s) for frame in _decode(source, grey))


def decode_image_frames(source: ImageSource) -> Generator[Frame, None, None]:
    """Like `read_frames` with `grey=True`, but each frame converts its colour on demand."""
    yield from _decode(source, grey=True)


def _decode(source: ImageSource, grey: bool) -> Generator[Frame, None, None]:
    name = _get_name(source)
    with _open_image(source) as (image, file):
        # The further images of an MPO file are depth or gain maps.
        has_more_frames = image.format != "MPO" and getattr(image, "is_animated", False)
        time_s = 0.0
        for index in range(image.n_frames if has_more_frames else 1):
            image.seek(index)
            if image.width * image.height > MAX_PIXELS or max(image.size) > MAX_SIDE:
                raise InputError(f"{name} {_TOO_LARGE}")
            is_thumbnail = index and getattr(image, "tag_v2", {}).get(_SUBFILE_TYPE, 0) & 1
            if not is_thumbnail:
                skips_chroma = grey and image.format in ("JPEG", "MPO") and image.mode == "RGB"
                if skips_chroma:
                    image.draft("L", None)  # half the time of decoding colour and converting it
                upright = _apply_alpha_and_orientation(
                    _load_8_bit(image, file, name), _read_orientation(image)
                )
                if skips_chroma:
                    file.seek(0)
                    yield Frame(_to_grey(upright), time_s, partial(read_image, file.read()))
                elif grey:
                    retained = upright.copy() if has_more_frames else upright  # `seek` overwrites it
                    yield Frame(_to_grey(upright), time_s, partial(_to_bgr, retained))
                else:
                    yield Frame(_to_bgr(upright), time_s)
            if image.format != "TIFF":
                delay_ms = image.info.get("duration") or 0
                time_s += delay_ms / 1000 if delay_ms > 10 else 0.1  # as browsers play it


def is_animated(path: str | os.PathLike[str]) -> bool:
    if Path(path).suffix.lower() in _ANIMATION_SUFFIXES:
        with suppress(InputError), _open_image(path) as (image, _):  # reported when it is read
            return image.format not in ("MPO", "TIFF") and getattr(image, "is_animated", False)
    return False


def _get_name(source: ImageSource) -> str:
    return "the image" if isinstance(source, bytes) else str(source)


@cache
def _import_pillow() -> tuple[Any, tuple[str, ...]]:
    """Import Pillow lazily. Return its Image module and the formats that it may try."""
    from PIL import Image

    warnings.filterwarnings("ignore", module=r"PIL\.")  # of damaged tags, and of sizes that are refused here
    Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
    return Image, _FORMATS + ("AVIF",) * bool(find_spec("PIL._avif"))


@contextmanager
def _open_image(source: ImageSource) -> Iterator[tuple[Any, Any]]:
    (pillow, formats), name = _import_pillow(), _get_name(source)
    try:
        file = io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb")  # noqa: SIM115
    except OSError as error:
        raise InputError(f"{name} cannot be read: {error.strerror}") from error
    with file:
        magic_bytes, size = file.read(32), file.seek(0, os.SEEK_END)
        if not size:
            raise InputError(f"{name} is empty; copy it again")
        if size > MAX_FILE_BYTES:
            raise InputError(f"{name} is past the limit of {MAX_FILE_BYTES // 10**6} MB; scale it down")
        matches = (key for key, pattern in _SIGNATURES.items() if re.match(pattern, magic_bytes, re.DOTALL))
        format_name = next(matches, None)
        if format_name and format_name not in formats:
            raise InputError(f"{name} is {format_name}, which this Pillow cannot read; export it as JPEG")
        try:
            yield pillow.open(file, formats=formats), file
        except (InputError, MemoryError):
            raise
        except pillow.DecompressionBombError as error:
            raise InputError(f"{name} {_TOO_LARGE}") from error
        except Exception as error:  # Pillow's readers raise many exception types
            problem = "is cut short, damaged or not an image; copy it again, or save it as JPEG"
            raise InputError(f"{name} {problem}") from error


def _load_8_bit(image: Any, file: Any, name: str) -> Any:
    """Sensors store 10, 12 or 14 bits in the low end of 16, where keeping the top byte would leave black."""
    tags = getattr(image, "tag_v2", {})
    is_16_bit = 16 in tags.get(_BITS_PER_SAMPLE, ()) or (image.format == "PNG" and ";16" in str(image.tile))
    if image.mode == "F" or 32 in tags.get(_BITS_PER_SAMPLE, ()):
        raise InputError(f"{name} holds float32 or int32 samples; save it with 8 or 16 bits a channel")
    if image.mode.startswith("I"):
        samples = np.asarray(image)[..., None]
    elif is_16_bit and image.mode.startswith("RGB") and not image.tell() and _TILE_WIDTH not in tags:
        samples = _decode_16_bit_colour(file, image.format.lower())
    elif is_16_bit and tags.get(_PLANAR) == 2:
        raise InputError(f"{name} has 16-bit planes in tiles or pages; save it with 8 bits a channel")
    else:
        image.load()
        return image
    colour, max_hot_pixels = (
        samples[..., :3],
        samples[..., :3].size // 1000,
    )  # hot pixels must not set the depth
    shift = next(
        (bits for bits in (0, 2, 4, 6) if np.count_nonzero(colour >= 256 << bits) <= max_hot_pixels), 8
    )
    samples_8_bit = np.dstack([(colour >> shift).clip(0, 255), samples[..., 3:] >> 8]).astype(np.uint8)
    return _import_pillow()[0].fromarray(
        samples_8_bit if samples_8_bit.shape[2] > 1 else samples_8_bit[..., 0]
    )


def _decode_16_bit_colour(file: Any, codec: str) -> np.ndarray:
    """Pillow keeps only the top byte of colour, and misreads it in planes."""
    from mien.pyav import av

    file.seek(0)
    decoder: Any = av.CodecContext.create(codec, "r")
    frame = (decoder.decode(av.Packet(file.read())) or decoder.decode(None))[0].reformat(format="rgba64le")
    rows = np.frombuffer(frame.planes[0], "<u2").reshape(frame.height, -1)
    return rows[:, : 4 * frame.width].reshape(frame.height, -1, 4)


def _read_orientation(image: Any) -> int:
    """Return the EXIF orientation that is still to be applied: Pillow rotates a TIFF as it loads it."""
    if image.format != "TIFF" or image.tile:
        with suppress(Exception):  # a viewer shows a photo whose EXIF is damaged
            return int(image.getexif()[_ORIENTATION])
    return 1


def _apply_alpha_and_orientation(image: Any, orientation: int) -> Any:
    pillow = _import_pillow()[0]
    if image.mode.endswith(("A", "a")) or "transparency" in image.info:
        image = image.convert("RGBA")
        if image.getextrema()[3][1]:  # otherwise the fourth channel is padding
            image = pillow.alpha_composite(pillow.new("RGBA", image.size, "white"), image)
    return image.transpose(_TRANSPOSES[orientation]) if orientation in _TRANSPOSES else image


def _to_grey(image: Any) -> np.ndarray:
    return _to_array(image, "L", "L")


def _to_bgr(image: Any) -> np.ndarray:
    return _to_array(image, "RGB", "BGR").reshape(image.height, -1, 3)


def _to_array(image: Any, mode: str, raw_mode: str) -> np.ndarray:
    """Return rows of bytes. Pillow copies them several times, so convert in strips that fit the CPU's cache."""
    rows = np.empty((image.height, image.width * len(raw_mode)), np.uint8)
    strip_height = _STRIP_PIXELS // image.width
    for top in range(0, image.height, strip_height):
        strip = image.crop((0, top, image.width, min(top + strip_height, image.height)))
        data = (strip if strip.mode == mode else strip.convert(mode)).tobytes("raw", raw_mode)
        rows[top : top + strip_height] = np.frombuffer(data, np.uint8).reshape(strip.height, -1)
    return rows
