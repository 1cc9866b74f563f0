"""Writing `.mien` files, as `docs/reference.md` describes them."""

import json
import os
import zlib
from typing import Any

import numpy as np

from mien.checks import expect
from mien.component import ModelComponent
from mien.errors import ModelError
from mien.features import FeaturePool
from mien.files import replace_atomically
from mien.layers import DenseLayer
from mien.storage import modelfile
from mien.storage.onnx_directory import OnnxClassifier


def to_bytes(component: ModelComponent, *, deflate: bool = True) -> bytes:
    sections = bytearray()
    pools: dict[FeaturePool, int] = {}
    layers: dict[tuple[Any, ...], int] = {}

    def encode_value(value: Any) -> Any:
        expect(not isinstance(value, OnnxClassifier), "an ONNX export cannot be saved; save its source model")
        if isinstance(value, FeaturePool):
            if value in pools:
                return pools[value]
            pools[value] = len(pools)
        if isinstance(value, DenseLayer):
            content = value.weights.shape, *(array.tobytes() for array in value.get_fields().values())
            if content in layers:
                return {"layer_number": layers[content]}
            layers[content] = len(layers)
        if isinstance(value, ModelComponent):
            return {"component": type(value).__name__, **value.get_fields()}
        if isinstance(value, np.generic):
            return value.item()
        offset = _pad_to_alignment(sections)
        sections.extend(value.tobytes())
        return {"dtype": value.dtype.str, "shape": value.shape, "offset": offset}

    index = json.dumps(component, default=encode_value, separators=(",", ":"), allow_nan=False).encode()
    content = bytearray(modelfile.HEADER.size) + index
    _pad_to_alignment(content)
    content += sections
    if len(content) > modelfile.MAX_FILE_BYTES:
        raise ModelError(
            f"the model is past the limit of {modelfile.MAX_FILE_BYTES >> 20} MiB; train fewer trees"
        )
    if deflate:
        content[modelfile.HEADER.size :] = _deflate_body(content[modelfile.HEADER.size :])

    def write_header(checksum: int) -> None:
        header = (modelfile.MAGIC, modelfile.FORMAT_VERSION, checksum, len(content), len(index))
        modelfile.HEADER.pack_into(content, 0, *header)

    write_header(0)
    write_header(zlib.crc32(content[modelfile.CHECKSUM_START :]))
    return bytes(content)


def save(component: ModelComponent, path: str | os.PathLike[str]) -> None:
    """Write a model. It replaces `path` only after it has been read back and found the same."""
    content = to_bytes(component)
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)
        if to_bytes(modelfile.read_component(temporary_path, type(component))) != content:
            raise ModelError(f"the model did not read back as it was written, so {path} is unchanged")


def _deflate_body(body: bytearray) -> bytes | bytearray:
    """Weights are like noise, in which short matches cost more than they save: hence the filtered strategy."""
    stream = zlib.compressobj(level=4, memLevel=7, strategy=zlib.Z_FILTERED)
    packed = stream.compress(body) + stream.flush()
    return packed if len(body) < modelfile.MAX_INFLATION * len(packed) else body


def _pad_to_alignment(content: bytearray) -> int:
    content.extend(bytes(modelfile.align_offset(len(content)) - len(content)))
    return len(content)
