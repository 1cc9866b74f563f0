"""The command that adds optional libraries to this installation."""

import shlex
import sys


def format_install_command(extras: str) -> str:
    """Return the pip command that installs `extras`, such as "train,onnx", for a wheel or a checkout alike.

    Mien is not on PyPI. The command names this interpreter and the installed version, so pip takes the list of
    libraries from the installed metadata, and downloads only those.
    """
    from importlib.metadata import version  # slow to import on a Pi

    return shlex.join([sys.executable, "-m", "pip", "install", f"mien[{extras}]=={version('mien')}"])
