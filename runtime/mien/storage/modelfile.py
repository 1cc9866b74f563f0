"""Reading `.mien` files, as `docs/reference.md` describes them."""

import json
import math
import os
import reprlib
import struct
import types
import typing
import zlib
from functools import cache
from itertools import starmap
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from mien.checks import expect, expect_choice
from mien.component import ModelComponent
from mien.errors import ModelError
from mien.storage.migration import migrate_index

MAGIC = b"\x89MIEN\r\n\x1a"
FORMAT_VERSION = 6
HEADER = struct.Struct("<8sIIQQ")  # magic, version, CRC-32 of all that follows it, file size, index size
CHECKSUM_START = 16
ALIGNMENT = 64
ARRAY_TYPES = "|u1", "|i1", "<u2", "<i2", "<u4", "<i4", "<f4"
MAX_FILE_BYTES = 2**30
MAX_INDEX_BYTES = 2**23
MAX_INFLATION = 64  # so that a small file cannot expand to a huge model
ZLIB_START = b"\x78"  # a body that is not deflated starts with the index's brace
_MALFORMED_FILE_ERRORS = ValueError, TypeError, LookupError, OverflowError, RecursionError, zlib.error

P = TypeVar("P", bound=ModelComponent)


def align_offset(offset: int) -> int:
    return -(-offset // ALIGNMENT) * ALIGNMENT


def read_component(path: str | os.PathLike[str], component_type: type[P]) -> P:
    try:
        with Path(path).open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            _check_header(file.read(HEADER.size), size)
            file.seek(0)
            return parse_component(np.fromfile(file, np.uint8, size), component_type)
    except OSError as error:
        raise ModelError(f"cannot read the model {path}: {error.strerror}; check its path") from error
    except ModelError as error:
        raise ModelError(f"cannot load the model {path}: {error}") from error


def read_format_version(path: Path) -> int:
    """Return the format version of a file that is known to be valid."""
    with path.open("rb") as file:
        return HEADER.unpack(file.read(HEADER.size))[1]


def parse_component(content: bytes | np.ndarray, component_type: type[P]) -> P:
    """Return the validated component that `content` holds. Its arrays are views of one buffer."""
    data = np.frombuffer(content, np.uint8)
    version, checksum, index_size = _check_header(data[: HEADER.size].tobytes(), len(data))
    expect(
        zlib.crc32(data[CHECKSUM_START:].data) == checksum, "it is damaged (wrong checksum); copy it again"
    )
    try:
        body = _inflate_body(data[HEADER.size :])
        sections = body[align_offset(HEADER.size + index_size) - HEADER.size :]
        index = json.loads(body[:index_size].tobytes(), object_hook=_ReferenceResolver(sections))
        return _Decoder().decode_value(migrate_index(index, version), component_type)
    except _MALFORMED_FILE_ERRORS as error:
        raise ModelError(f"it is malformed ({error!s:.200}); export it again") from error


def _inflate_body(body: np.ndarray) -> np.ndarray:
    if body[:1].tobytes() != ZLIB_START:
        return body
    stream = zlib.decompressobj()
    content = stream.decompress(body.data, min(MAX_INFLATION * len(body), MAX_FILE_BYTES))
    expect(stream.eof, "its zlib stream is truncated, or grows too large")
    return np.frombuffer(content, np.uint8)


def _check_header(header: bytes, size: int) -> tuple[int, int, int]:
    expect(size, "it is empty; copy it again")
    expect(
        header.startswith(MAGIC) and len(header) == HEADER.size,
        "it is not a .mien file; make one with `mien train`",
    )
    _, version, checksum, stated_size, index_size = HEADER.unpack(header)
    expect(
        1 <= version <= FORMAT_VERSION,
        f"it has format version {version}, and this Mien reads up to version {FORMAT_VERSION}; upgrade Mien",
    )
    expect(size <= MAX_FILE_BYTES, f"it is past the limit of {MAX_FILE_BYTES >> 20} MiB; train fewer trees")
    expect(size == stated_size, f"it has {size} of its {stated_size} bytes; copy it again")
    expect(index_size <= MAX_INDEX_BYTES, "it is damaged (index too long); copy it again")
    return version, checksum, index_size


class _ReferenceResolver:
    """A JSON object hook that resolves array descriptors, and the numbers that stand for pools and layers."""

    def __init__(self, sections: np.ndarray) -> None:
        self._sections, self._next_offset = sections, 0
        self._pools: dict[int, Any] = {}
        self._layers: dict[int, Any] = {}

    def __call__(self, fields: dict[str, Any]) -> Any:
        if isinstance(fields.get("shape"), list):
            return self._view_array(**fields)
        if type(fields.get("layer_number")) is int:
            return self._layers[fields["layer_number"]]
        if fields.get("component") == "DenseLayer" and isinstance(fields.get("weights"), np.ndarray):
            self._layers[len(self._layers)] = fields
        if type(fields.get("pool")) is int:
            fields["pool"] = self._pools[fields["pool"]]
        if isinstance(fields.get("triangles"), np.ndarray):  # only a pool has this field, in every format
            self._pools[len(self._pools)] = fields
        return fields

    def _view_array(self, dtype: str, shape: list[int], offset: int) -> np.ndarray:
        expect_choice("an array's dtype", dtype, ARRAY_TYPES)
        expect(
            len(shape) <= 8 and all(type(length) is int and length >= 0 for length in shape),
            f"an array's shape is {reprlib.repr(shape)}, expected up to 8 lengths",
        )
        # Sections may not overlap, so that a small file cannot expand to a huge model.
        expect(
            offset >= self._next_offset and offset % ALIGNMENT == 0,
            f"an array's offset is {offset}, expected a multiple of {ALIGNMENT} from {self._next_offset} on",
        )
        self._next_offset = end = offset + math.prod(shape) * np.dtype(dtype).itemsize
        expect(end <= len(self._sections), f"an array ends at {end}, past the end at {len(self._sections)}")
        return self._sections[offset:end].view(dtype).reshape(shape)


_get_field_types = cache(typing.get_type_hints)


class _Decoder:
    """Builds the types that the annotations declare, never a type that the file names."""

    def __init__(self) -> None:
        self._components: dict[
            tuple[int, type], Any
        ] = {}  # by identity, so that what is shared is built once

    def decode_value(self, value: Any, expected: Any) -> Any:
        origin, arguments = typing.get_origin(expected), typing.get_args(expected)
        if origin in (types.UnionType, typing.Union):
            return self._decode_union(value, arguments)
        if origin is typing.Literal:
            return self.decode_value(value, type(arguments[0]))
        if origin is tuple:
            items = self.decode_value(value, list)
            item_types = arguments[:1] * len(items) if arguments[-1] is ... else arguments
            return tuple(starmap(self.decode_value, zip(items, item_types, strict=True)))
        if origin is dict:
            items = self.decode_value(value, dict).items()
            return {key: self.decode_value(item, arguments[1]) for key, item in items}
        expected = origin or expected
        if issubclass(expected, ModelComponent):
            key = id(value), expected
            if key not in self._components:
                self._components[key] = self._decode_component(dict(self.decode_value(value, dict)), expected)
            return self._components[key]
        if not (type(value) is expected or (expected is float and type(value) is int)):
            raise ModelError(f"a value has type {type(value).__name__}, expected {expected.__name__}")
        return value

    def _decode_component(self, fields: dict[str, Any], expected: type) -> Any:
        name, field_types = fields.pop("component"), _get_field_types(expected)
        expect(name == expected.__name__, f"a component is {name!r}, expected {expected.__name__!r}")
        if unknown := fields.keys() - field_types.keys():
            raise ModelError(f"{name} has no field {min(unknown)!r} in this version of Mien")
        return expected(**{key: self.decode_value(item, field_types[key]) for key, item in fields.items()})

    def _decode_union(self, value: Any, options: tuple[Any, ...]) -> Any:
        if value is None and types.NoneType in options:
            return None
        name = value.get("component") if isinstance(value, dict) else None
        return self.decode_value(
            value, next((option for option in options if option.__name__ == name), options[0])
        )
