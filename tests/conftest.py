import os
import re
import sys

# The processes that tests start are held to the same rule as the tests themselves.
os.environ.setdefault("PYTHONWARNINGS", "error::DeprecationWarning,error::FutureWarning")


def pytest_ignore_collect(collection_path):
    """An older Python, such as a Pi's, cannot import the trainer. `make test` says so."""
    if sys.version_info >= (3, 14):
        return None
    if collection_path.is_dir():
        return collection_path.name in ("trainer", "export") or None
    is_module = collection_path.suffix == ".py"
    return (is_module and bool(re.search(rb"^from mien_trainer", collection_path.read_bytes(), re.M))) or None
