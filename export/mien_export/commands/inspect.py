"""Show a model's labels, and the size and training data of each component.

The model is validated as it is read, so this also tells whether a file is intact.

Examples:
  mien inspect
  mien inspect own.mien --regions regions.png
"""

import argparse
from pathlib import Path

import mien
from mien.files import replace_atomically
from mien.storage import BUNDLED
from mien.storage.modelfile import read_format_version
from mien.storage.onnx_directory import MANIFEST_FILE, get_graph_names
from mien_export.summary import describe_model, format_size


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        nargs="?",
        type=Path,
        default=BUNDLED,
        help="a .mien file or an ONNX directory (default: the bundled model)",
    )
    parser.add_argument(
        "--regions",
        type=Path,
        metavar="X.png",
        help="draw the regions that the classifier reads: colour for gradient boxes, dots for distances and angles",
    )


def run(args: argparse.Namespace) -> int:
    path, model = args.model, mien.load(args.model)
    if args.regions:
        _save_regions(model, path, args.regions)
    if path.is_dir() and model.classifier:
        container, model_file = "an ONNX export", path / MANIFEST_FILE
        graph_sizes = [0] * len(model.classifier.forests)
        for index, name in get_graph_names(model.classifier).items():
            graph_sizes[index] = (path / name).stat().st_size
    else:
        container, model_file, graph_sizes = format_size(path.stat().st_size), path, None
    print(f"{path}: {container}, format version {read_format_version(model_file)}")
    print(*describe_model(model, graph_sizes), sep="\n")
    return 0


def _save_regions(model: mien.Model, model_path: Path, output_path: Path) -> None:
    from mien.opencv import cv2
    from mien_export.regions import draw_regions

    if output_path.suffix.lower() != ".png":
        raise mien.InputError(f"--regions is {output_path}, expected a name that ends in .png")
    if model.classifier is None or model_path.is_dir():
        raise mien.ModelError(f"the model is {model_path}, expected a .mien file with forests for --regions")
    with replace_atomically(output_path) as temporary_path:
        temporary_path.write_bytes(cv2.imencode(".png", draw_regions(model.classifier))[1].tobytes())
