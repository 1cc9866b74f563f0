"""The errors that a user can correct. Each message is one line, with the cause and the remedy."""

import importlib
from types import ModuleType

from mien.installation import format_install_command


class MienError(Exception):
    """Bad input or a missing library; the `mien` command prints it without a traceback."""


class InputError(MienError, ValueError):
    """An image, a box, a data set or an option that cannot be used."""


class ModelError(MienError, ValueError):
    """A model that is missing, damaged, inconsistent or without a required component."""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional library, or say which of Mien's extras brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MienError(
            f"{module} cannot be imported ({error}); run: {format_install_command(extra)}"
        ) from error
