"""Describes the C extensions to CFFI. Run it to rebuild them in a checkout."""

import platform
import re
import sys
import tempfile
from graphlib import TopologicalSorter
from pathlib import Path

from cffi import FFI

KERNELS = {"runtime": Path("runtime/mien/kernels"), "trainer": Path("trainer/mien_trainer/kernels")}
INLINE_HEADERS = ("grey.h", "lookup.h", "matrix.h", "simd.h", "traversal.h")  # for the C alone

# Without fused multiply-add, x86 and ARM round alike; without errno and traps, float loops vectorise.
FLAGS = [
    "-std=gnu11",
    "-O3",
    "-g0",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fno-schedule-insns",  # on aarch64, scheduling before register allocation adds 40% to the eye network
    "-Wno-psabi",
]


def describe_extension(directory: Path) -> FFI:
    """Every C file of the directory, exposing what its headers declare."""
    includes = {
        header: [directory / name for name in re.findall(r'#include "(.+)"', header.read_text())]
        for header in sorted(directory.glob("*.h"))
    }
    headers = [
        header for header in TopologicalSorter(includes).static_order() if header.name not in INLINE_HEADERS
    ]
    ffi = FFI()
    for header in headers:
        ffi.cdef(re.sub(r"^#(include|pragma).*", "", header.read_text(), flags=re.MULTILINE))
    ffi.set_source(
        f"{directory.parent.name}._kernels",
        "".join(f'#include "{header.name}"\n' for header in headers),
        sources=sorted(map(str, directory.glob("*.c"))),
        depends=sorted(map(str, directory.glob("*.h"))),
        include_dirs=[str(directory), str(KERNELS["runtime"].resolve())],
        extra_compile_args=FLAGS,
        define_macros=[("MIEN_NO_NEON", None)] if platform.machine() == "armv6l" else [],  # the Pi 1 and Zero
        libraries=["m"],
    )
    return ffi


def runtime() -> FFI:
    return describe_extension(KERNELS["runtime"])


def trainer() -> FFI:
    return describe_extension(KERNELS["trainer"])


if __name__ == "__main__":
    for name in sys.argv[1:] or KERNELS:
        directory = KERNELS[name].resolve()
        with tempfile.TemporaryDirectory(dir=".", prefix=".build-") as scratch:
            Path(describe_extension(directory).compile(scratch)).replace(
                directory.parent / "_kernels.abi3.so"
            )
