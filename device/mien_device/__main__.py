"""`python -m mien_device` is the `mien` command."""

import sys

from mien_device.cli import main

sys.exit(main())
