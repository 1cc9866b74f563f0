"""Models as ONNX graphs, as `docs/reference.md` describes them. This package needs the `onnx` extra."""

from mien.errors import require

require("onnx", "onnx")

from mien_export.onnx.directory import save_onnx  # noqa: E402

__all__ = ["save_onnx"]
