"""The commands that `mien record` prints at its end, complete enough to be copied as they are."""

import argparse
import shlex
from collections.abc import Iterable, Iterator
from itertools import chain, count
from pathlib import Path

from mien_device.sources.source import Source

DEFAULT_MODEL_PATH = Path("own.mien")


def format_record_command(args: argparse.Namespace, source: Source, labels: Iterable[str]) -> str:
    """Return the command that records `labels` with the subject, model, camera and page of `args`."""
    # The same video would give the same takes, and a URL's password is never printed.
    if source.kind != "live":
        source_word = "VIDEO"
    else:
        source_word = "URL" if "://" in args.source and source.name != args.source else args.source
    values = {
        "labels": ",".join(labels),
        "subject": args.subject != "me" and args.subject,
        "source": source_word != "camera" and source_word,
        "size": args.size and "x".join(map(str, args.size)),
    }
    for name in ("model", "min_face", "fps", "rotate", "flip", "serve", "host", "port", "mirror"):
        values[name.replace("_", "-")] = getattr(args, name)
    return shlex.join(["mien", "record", str(args.directory), *_format_options(values)])


def format_training_steps(directory: Path, model_path: str | None, has_gesture: bool) -> list[str]:
    """Return the steps that add the recording to the user's model, keeping what that has learnt before."""
    base = Path(model_path) if model_path and Path(model_path).is_file() else None
    base = base or (DEFAULT_MODEL_PATH if DEFAULT_MODEL_PATH.is_file() else None)
    candidates = chain([DEFAULT_MODEL_PATH], (Path(f"own{number}.mien") for number in count(2)))
    output = next(path for path in candidates if not path.exists() or (base and path.samefile(base)))
    train = ["mien", "train", str(directory), *_format_options({"adapt": True, "base": base, "out": output})]
    run = ["mien", "run", "camera", *_format_options({"model": output, "gestures": has_gesture})]
    return [f"Next, on the workstation: {shlex.join(train)}", f"Then: {shlex.join(run)}"]


def _format_options(values: dict[str, object]) -> Iterator[str]:
    """Yield `--name value` for each true value, and `--name` alone for True."""
    for name, value in values.items():
        if value:
            yield f"--{name}"
            if value is not True:
                yield str(value)
