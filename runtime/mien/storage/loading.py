"""Loading a model from wherever it is kept."""

import os
from pathlib import Path

from mien.model import Model
from mien.storage import modelfile, onnx_directory

BUNDLED = Path(__file__).parent.with_name("bundled.mien")


def load(path: str | os.PathLike[str] | None = None) -> Model:
    """The model in a `.mien` file or in a directory of ONNX graphs; by default, the bundled one."""
    if path is not None and Path(path).is_dir():
        return onnx_directory.load(Path(path))
    return modelfile.read_component(BUNDLED if path is None else path, Model)
