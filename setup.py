"""The part of the build that `pyproject.toml` cannot state: the two CFFI extensions."""

import re

from setuptools import setup
from setuptools.command.build_ext import build_ext


class PortableNameBuildExt(build_ext):
    """Python 3.15 puts its platform in an extension's name, where older Pythons and ARM boards do not look."""

    def get_ext_filename(self, fullname: str) -> str:
        return re.sub(r"\.abi3-[\w-]+\.so$", ".abi3.so", super().get_ext_filename(fullname))


setup(
    cffi_modules=["build_kernels.py:runtime", "build_kernels.py:trainer"],
    cmdclass={"build_ext": PortableNameBuildExt},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
