"""Reading models: `.mien` files of every released format, and directories of ONNX graphs."""

from mien.storage import modelfile, onnx_directory
from mien.storage.loading import BUNDLED, load

__all__ = ["BUNDLED", "load", "modelfile", "onnx_directory"]
