"""Fuzz the model reader, and run what it accepts through kernels built with AddressSanitizer and UBSan.

    python tests/fuzz_modelfile.py --cases 1000     a short run; the same seed gives the same cases
    python tests/fuzz_modelfile.py --seconds 600

Each case is a toy model's file, of this format or an older one, with a few changes and a repaired checksum. The
reader must refuse it with a ModelError, or else the model must run. A failure names its case, which
`--seed S --first N --cases 1` repeats. It needs Linux and gcc.
"""

import argparse
import faulthandler
import itertools
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import mien
import toy_eyes
import toys
from mien.component import ModelComponent
from mien.gesture_model import BROW_ACTIONS, JAW_ACTION
from mien.storage import modelfile
from mien_export import to_bytes

ROOT = Path(__file__).resolve().parents[1]
SANITIZERS = "-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all -fno-wrapv -g"
OLD_FILES = sorted((ROOT / "tests/runtime/golden").glob("v[123]-*.mien"))
TIMEOUT_S = 120
GESTURE_ACTIONS = *BROW_ACTIONS, JAW_ACTION
INTEGERS = [-(2**31), -1, 0, 1, 2, 7, 8, 16, 17, 63, 64, 65, 67, 68, 96, 127, 128, 255, 256, 512, 513, 2**15]
INTEGERS += [2**15 - 1, 2**16 - 1, 10**6, 2**31 - 1, 2**32 - 1]
FLOATS = [0.0, 1e-45, 1e-6, 0.1, 1.0, -1.0, 1.05, 2.0, 600.0, 1e6, -1e9, 3e38, -3e38, np.inf, np.nan]
INVALID_VALUES = [
    None,
    True,
    "",
    "haar",
    "channel",
    "pixel",
    "vote",
    "static",
    "<u4",
    "|O",
    "Forest",
    "relu",
    "\ud800",
    [],
    {},
    [[]],
    10**40,
]


def create_random_model(rng: np.random.Generator) -> mien.Model:
    """Valid, but often with sizes at the limits of what the kernels take."""

    def choose(*options: Any) -> Any:
        return options[rng.integers(len(options))]

    crop_size = choose(16, 17, 31, 32, 32, 32, 32, 64, 512 if rng.random() < 0.05 else 16)
    if rng.random() < 0.1:
        points, modes = choose(4, 5, 256), choose(1, 127)
        return mien.Model(
            toys.create_cascade(rng),
            None,
            toys.create_aligner(rng, crop_size=crop_size, points=points, modes=modes),
        )
    pool = toys.create_pool(
        rng,
        crop_size=choose(crop_size, 20),
        distances=choose(1, 65),
        angles=choose(0, 7),
        boxes=choose(0, 5, 65),
    )
    kind = choose(*toys.KINDS)
    labels = tuple(map(str, range(choose(2, 3, 9) if "pcrf" in kind else choose(2, 8, 64))))
    leaf_kind = choose(*toys.LEAF_KINDS)
    classifier = toys.create_classifier(
        rng,
        kind=kind,
        leaf_kind=leaf_kind,
        complete=choose(True, False),
        trees=choose(1, 3, 300 if kind == "rf" else 2),
        depth=choose(0, 1, 3),
        labels=labels,
        over=pool,
        resting=leaf_kind == "refined" and choose(True, False),
    )
    aligner, verifier = toys.create_aligner(rng, crop_size=crop_size), toys.create_verifier()
    network = replace(verifier, pool=pool, network=toys.create_verifier_network(rng, pool, 5))
    return mien.Model(
        toys.create_cascade(rng, feature=choose("channel", "pixel", "haar")),
        choose(None, verifier, network),
        choose(aligner, toys.add_networks(rng, aligner)),
        toys.add_encoder(rng, classifier) if len(pool) > 1 and rng.random() < 0.4 else classifier,
        action_regressor=choose(
            None, toys.create_action_regressor(rng, choose(pool, toys.create_pool(rng)), GESTURE_ACTIONS)
        ),
        gesture_model=choose(None, toy_eyes.create_gesture_model(GESTURE_ACTIONS)),
        occlusion_classifier=choose(None, toys.create_occlusion_classifier(rng, pool)),
        appearance_matcher=choose(None, toys.create_matcher()),
        eye_model=choose(None, toy_eyes.create_eye_model()),
    )


def mutate_file(content: bytes, rng: np.random.Generator) -> bytes:
    start, (_, version, _, _, index_size) = modelfile.HEADER.size, modelfile.HEADER.unpack_from(content)
    if content[start:].startswith(modelfile.ZLIB_START):
        content = content[:start] + zlib.decompress(content[start:])
    index = json.loads(content[start : start + index_size])
    sections = bytearray(content[modelfile.align_offset(start + index_size) :])
    for _ in range(rng.integers(1, 4)):
        # By name first, so that a field of which there is one is hit as often as one of which there are fifty.
        by_name: dict[str, list[tuple[Any, Any]]] = {}
        for name, parent, key in _walk_index(index, ""):
            by_name.setdefault(name, []).append((parent, key))
        arrays = [name for name in by_name if name.endswith(".dtype")]
        if arrays and rng.random() < 0.6:
            _change_array(_choose(by_name[_choose(arrays, rng)], rng)[0], sections, rng)
        elif by_name:
            _change_value(*_choose(_choose(list(by_name.values()), rng), rng), rng)

    text = json.dumps(index).encode()
    body = bytearray((bytes(start) + text).ljust(modelfile.align_offset(start + len(text)), b"\0") + sections)
    if rng.random() < 0.2:
        body[start:] = zlib.compress(body[start:])
    if rng.random() < 0.05:
        del body[rng.integers(start, len(body)) :]
    modelfile.HEADER.pack_into(body, 0, modelfile.MAGIC, version, 0, len(body), len(text))
    for _ in range(rng.integers(1, 9) if rng.random() < 0.15 else 0):
        body[rng.integers(start if rng.random() < 0.05 else len(body))] = rng.integers(256)
    body[12:16] = zlib.crc32(body[modelfile.CHECKSUM_START :]).to_bytes(4, "little")
    return bytes(body)


def _choose(options: list[Any], rng: np.random.Generator) -> Any:
    return options[rng.integers(len(options))]


def _walk_index(value: Any, name: str) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            path = f"{name}.{key if isinstance(key, str) else ''}"
            yield path, value, key
            yield from _walk_index(value[key], path)


def _change_value(parent: Any, key: Any, rng: np.random.Generator) -> None:
    value, chance = parent[key], rng.random()
    if chance < 0.1:
        del parent[key]
    elif chance < 0.25 or not isinstance(value, int | float):
        parent[key] = json.loads(json.dumps(_choose(INVALID_VALUES, rng)))
    elif chance < 0.5:
        parent[key] += _choose([-64, -1, 1, 64], rng)
    else:
        parent[key] = _choose(INTEGERS if isinstance(value, int) else FLOATS, rng)


def _change_array(entry: dict[str, Any], sections: bytearray, rng: np.random.Generator) -> None:
    try:
        array = np.frombuffer(sections, entry["dtype"], math.prod(map(int, entry["shape"])), entry["offset"])
    except (TypeError, ValueError, KeyError, OverflowError):
        return  # an earlier change has broken this entry
    if array.size and array.dtype.kind in "iuf":
        indices = rng.integers(array.size, size=_choose([1, 1, 2, 4 * array.size], rng))
        if rng.random() < 0.4:
            values = array[indices] + rng.integers(-2, 3, len(indices))
        else:
            values = rng.choice(
                FLOATS if array.dtype.kind == "f" else INTEGERS, _choose([1, len(indices)], rng)
            )
        array[indices] = values.astype(array.dtype)


def isolate_arrays(value: Any) -> Any:
    """A copy with each array in a block of its own: ASan cannot see a read that strays within the file."""
    if isinstance(value, ModelComponent):
        return type(value)(**{name: isolate_arrays(field) for name, field in value.get_fields().items()})
    if isinstance(value, tuple):
        return tuple(map(isolate_arrays, value))
    return value.copy() if isinstance(value, np.ndarray) else value


def run_model(model: mien.Model, rng: np.random.Generator) -> None:
    grey = toys.create_image(rng, *rng.integers(30, 70, 2))
    image = np.dstack([grey] * 3) if rng.random() < 0.5 else grey
    if model.detector:
        mien.Model(model.detector).detect(image, min_face=10)
    if model.aligner:
        model.analyze(image, [(5, 5, 30, 30), (-500, 20, 3000, 0.01)])
    if model.detector and model.aligner:
        stream = model.stream()
        for frame in range(6):
            stream.update(image, frame / 4)
            if frame == 1:
                stream.calibrate()


def run_case(seed: int, case: int) -> str:
    rng = np.random.default_rng([seed, case])
    old_file = _choose(OLD_FILES, rng).read_bytes()
    content = mutate_file(
        old_file if rng.random() < 0.15 else to_bytes(create_random_model(rng), deflate=False), rng
    )
    try:
        model = modelfile.parse_component(content, mien.Model)
    except mien.ModelError:
        return "refused"
    run_model(isolate_arrays(model), rng)
    return "ran"


def run_cases(args: argparse.Namespace) -> int:
    if not Path(mien.__file__).is_relative_to(args.built_in):
        sys.exit("the sanitised kernels were not the ones imported")
    outcomes: Counter[str] = Counter()
    np.seterr(all="ignore")
    for case in itertools.count(args.first):
        if time.process_time() > args.seconds if args.seconds else outcomes.total() == args.cases:
            break
        (args.built_in / "case").write_text(str(case))
        faulthandler.dump_traceback_later(TIMEOUT_S, exit=True)
        outcomes[run_case(args.seed, case)] += 1
    print(
        f"no crash in {outcomes.total():,} cases: {outcomes['refused']:,} were refused, {outcomes['ran']:,} ran"
    )
    return 0


def build_and_fuzz(args: argparse.Namespace, directory: Path) -> int:
    shutil.copytree(ROOT / "runtime", directory / "runtime", ignore=shutil.ignore_patterns("*.so", "*.mien"))
    flags = {"CFLAGS": SANITIZERS, "LDFLAGS": SANITIZERS, "CC": "gcc"}
    build = [sys.executable, ROOT / "build_kernels.py", "runtime"]
    subprocess.run(build, cwd=directory, env=os.environ | flags, check=True)
    sanitised = {
        "LD_PRELOAD": subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip(),
        "ASAN_OPTIONS": "detect_leaks=0",  # Python frees little at exit
        "PYTHONMALLOC": "malloc",
        "PYTHONPATH": os.pathsep.join([str(directory / "runtime"), str(ROOT / "export")]),
    }
    command = [sys.executable, __file__, *sys.argv[1:], "--built-in", directory]
    failed = subprocess.run(command, env=os.environ | sanitised, check=False).returncode
    if failed and (directory / "case").exists():
        print(
            f"failed; repeat it with --seed {args.seed} --first {(directory / 'case').read_text()} --cases 1"
        )
    return int(bool(failed))


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--first", type=int, default=0, help="the first case")
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--cases", type=int, default=1000)
    length.add_argument("--seconds", type=float, help="of CPU time")
    parser.add_argument("--built-in", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.built_in:
        return run_cases(args)
    with tempfile.TemporaryDirectory() as directory:
        return build_and_fuzz(args, Path(directory))


if __name__ == "__main__":
    sys.exit(main())
