"""Prints in one line what this Python cannot do, if anything. It mirrors the markers in pyproject.toml."""

import platform
import sys

if sys.version_info < (3, 14):
    print(
        f"Unavailable: training and exporting, which need Python 3.14; this is {platform.python_version()}."
    )
elif sys.version_info >= (3, 15):
    print(
        f"Unavailable: ONNX and its tests, since onnxruntime has no build for Python {platform.python_version()}; "
        "3.14 runs everything."
    )
