"""Data sets, the trainers, evaluation and the 3D corpus."""

import platform
import sys

from mien.errors import MienError

# An older Python would stop at the first newer syntax, with a traceback.
if sys.version_info < (3, 14):  # noqa: UP036
    raise MienError(
        f"this command needs Python 3.14 or later, not {platform.python_version()}; "
        "run it on a workstation that has one"
    )
