"""The options that several commands share."""

import argparse
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

import mien
from mien_device.sources.source import Capture, Source

if TYPE_CHECKING:
    from mien_device.page.server import LivePage

DEFAULT_PORT = 8642

Number = TypeVar("Number", int, float)


def parse_bounded(low: Number, high: Number) -> Callable[[str], Number]:
    """Return an argparse `type` that accepts a number of the type of `low`, from `low` to `high` inclusive."""

    def number(text: str) -> Number:  # argparse quotes this name: "invalid number value"
        value = type(low)(text)
        if not low <= value <= high:
            raise argparse.ArgumentTypeError(f"{text} is not between {low:g} and {high:g}")
        return value

    return number


def add_model_options(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("recognition")
    model_group = group.add_mutually_exclusive_group()
    model_group.add_argument("--model", metavar="M", help="a .mien file (default: the bundled model)")
    model_group.add_argument(
        "--onnx", metavar="DIR", dest="model", help="a directory from mien export --format onnx"
    )
    group.add_argument(
        "--min-face",
        type=parse_bounded(16, 30_000),
        metavar="PX",
        help="the smallest face to find (default: a tenth of the shorter side in video, a fortieth in images)",
    )
    return group


def load_model(args: argparse.Namespace) -> mien.Model:
    model = mien.load(args.model)
    if model.classifier is None:
        raise mien.ModelError(
            f"{args.model} has no expression forests; add them with: mien train DATA --base {args.model}"
        )
    return model


def add_capture_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("capture")
    group.add_argument(
        "--size",
        type=_parse_size,
        metavar="WxH",
        help="a camera's frame size (default: 640x480, or wider for a Pi camera with a wide sensor)",
    )
    group.add_argument(
        "--fps",
        type=parse_bounded(0.2, 1000.0),
        help="frame rate of a camera (default: 30) or of a raw .h264 or .mjpeg file",
    )
    group.add_argument(
        "--rotate", type=int, choices=(0, 90, 180, 270), default=0, help="rotate frames clockwise"
    )
    group.add_argument(
        "--flip",
        choices=("horizontal", "vertical"),
        help="flip frames before recognition, after rotating them",
    )


def build_capture(args: argparse.Namespace) -> Capture:
    return Capture(args.size, args.fps, args.rotate, args.flip)


def add_page_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("live page")
    group.add_argument("--serve", action="store_true", help="show the video and the results in a browser")
    group.add_argument(
        "--host",
        help="the address to listen on (default: this machine only); 0.0.0.0 opens it to the network, behind a token",
    )
    group.add_argument("--port", type=parse_bounded(0, 65535), help=f"(default: {DEFAULT_PORT})")
    group.add_argument(
        "--mirror",
        action="store_true",
        help="mirror the page and --video, as a selfie view; results, left and right do not change",
    )


def create_page(
    args: argparse.Namespace,
    model: mien.Model,
    sources: Sequence[Source],
    gestures: Sequence[str] | None = None,
) -> "LivePage | None":
    """Return the live page if `--serve` is given. `gestures` defaults to `model.gestures`."""
    if not args.serve:
        if args.host is not None or args.port is not None:
            raise mien.InputError("--host and --port are for the live page; add --serve")
        return None
    from mien_device.page.server import LivePage

    return LivePage(
        model,
        args.host or "127.0.0.1",
        DEFAULT_PORT if args.port is None else args.port,
        args.min_face,
        mirror=args.mirror,
        gestures=gestures,
        live_sources=[source for source in sources if source.kind == "live"],
    )


def _parse_size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{2,4})[xX×](\d{2,4})", text)
    if not match or min(int(match[1]), int(match[2])) < 64:
        raise argparse.ArgumentTypeError(f"{text} is not a size such as 640x480, of 64 px a side or more")
    return int(match[1]), int(match[2])
