"""Export a model as ONNX, or as a smaller .mien file.

Every export is compared with the model in memory before it replaces a file. With --data, the train split refits the
leaves that a budget keeps, and the val split measures the loss of accuracy; data without those splits is halved by
person.

Examples:
  mien export --format onnx --out exported
  mien export --max-size 400kB --out small.mien
  mien export own.mien --max-size 1MB --data faces.csv --out small.mien
  mien export own.mien --max-trees 100 --detector none --out boxes-only.mien
"""

import argparse
import re
from dataclasses import replace
from pathlib import Path

from mien.errors import InputError, ModelError, require
from mien.files import check_outputs
from mien.model import Model
from mien.storage import BUNDLED, modelfile
from mien.storage.onnx_directory import BOX_GRAPH_FILE, PIPELINE_GRAPH_FILE
from mien_export import save, shrink, to_bytes
from mien_export.composition import replace_detector_and_aligner
from mien_export.summary import format_size

_UNIT_BYTES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", nargs="?", type=Path, default=BUNDLED, help="a .mien file (default: the bundled model)")
    add("--out", type=Path, required=True, metavar="PATH", help="the .mien file, or the directory for ONNX")
    add("--format", choices=("mien", "onnx"), help="(default: mien if PATH ends in .mien, otherwise onnx)")
    add(
        "--opset",
        type=int,
        choices=(5, 3),
        help="of ai.onnx.ml: 5 (default), or 3 for onnxruntime before 1.21",
    )
    add = parser.add_argument_group("compression").add_argument
    add("--max-size", type=_parse_size, metavar="SIZE", help="of the whole .mien file, such as 1MB or 750kB")
    add("--max-trees", type=int, metavar="N", help="in each forest")
    add(
        "--data",
        metavar="DATA",
        help="labelled faces, to refit the leaves and to measure the loss of accuracy",
    )
    for name in ("detector", "aligner"):
        add(
            f"--{name}",
            metavar="M",
            help=f"copy the {name} from this .mien file, or `bundled`; `none` removes it",
        )


def run(args: argparse.Namespace) -> int:
    is_onnx = args.format == "onnx" if args.format else args.out.suffix.lower() != ".mien"
    _validate_arguments(args, is_onnx)
    if is_onnx:
        from mien_export.onnx import save_onnx  # first, so that a missing library is reported before any work

    model = source = modelfile.read_component(args.model, Model)
    if args.detector or args.aligner:
        detector_source = _load_component_source(args.detector, "detector", source)
        model = replace_detector_and_aligner(
            source, detector_source, _load_component_source(args.aligner, "aligner", source)
        )
    export_data = None
    if args.data:
        require("sklearn", "train")
        from mien_trainer.evaluation.export_data import ExportData

        export_data = ExportData(source, args.data, args.out)
    if args.max_size is not None or args.max_trees is not None:
        limits = {"bytes": args.max_size, "trees a forest": args.max_trees}
        budget = " and ".join(f"{limit:,} {unit}" for unit, limit in limits.items() if limit)
        model = replace(model, provenance=model.provenance | {"pruned to": budget})
        refit = export_data.create_refit(model) if export_data else None
        model = shrink(model, max_bytes=args.max_size, max_trees=args.max_trees, refit=refit)
    accuracy_lines = export_data.format_accuracy_change(model) if export_data else []

    if is_onnx:
        save_onnx(model, args.out, opset=args.opset or 5)
        if model.aligner is None:
            print(f"The model has no aligner, so there is no {BOX_GRAPH_FILE} and no {PIPELINE_GRAPH_FILE}.")
        elif model.detector is None:
            print(f"The model has no detector, so there is no {PIPELINE_GRAPH_FILE}.")
        print(f"Wrote {args.out}; in onnxruntime, its graphs reproduced the model's results.")
    else:
        save(model, args.out)
        print(f"Wrote {args.out}, and verified it by reading it back.")
    for line in _describe_changes(source, model, include_size=not is_onnx) + accuracy_lines:
        print(line)
    return 0


def _parse_size(text: str) -> int:
    match = re.fullmatch(r"(\d{1,12}(?:\.\d+)?) ?([kmg]i?)?b?", text.strip().lower())
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 1MB, 1.5MB or 750kB")
    return int(float(match[1]) * _UNIT_BYTES[match[2] or ""])


def _validate_arguments(args: argparse.Namespace, is_onnx: bool) -> None:
    if args.model.is_dir():
        raise InputError(f"the model {args.model} is a directory, expected a .mien file")
    if is_onnx and args.max_size is not None:
        raise InputError(
            "--max-size is the size of a .mien file; end --out in .mien, or use --max-trees for ONNX"
        )
    if is_onnx and args.out.suffix.lower() == ".onnx":
        raise InputError(
            f"--out is {args.out}, expected a directory for the graphs; remove .onnx from the name"
        )
    if not is_onnx and args.opset:
        raise InputError(f"--opset is {args.opset}, but it applies only to --format onnx")
    if not is_onnx:
        check_outputs([args.out], (args.model, args.detector, args.aligner, BUNDLED))


def _load_component_source(option: str | None, component_name: str, default: Model) -> Model:
    if option is None or option == "none":
        return Model() if option else default
    source = modelfile.read_component(BUNDLED if option == "bundled" else option, Model)
    if component_name not in source.components:
        raise ModelError(
            f"--{component_name} is {option}, which has no {component_name}; `mien inspect` lists its components"
        )
    return source


def _describe_changes(source: Model, model: Model, include_size: bool) -> list[str]:
    def summarize_model(model: Model) -> dict[str, str]:
        sizes = {"size": format_size(len(to_bytes(model)))} if include_size else {}
        if (classifier := model.classifier) is None:
            return sizes
        counts = {
            "static trees": sum(map(len, classifier.static)),
            "pairwise trees": sum(map(len, classifier.pairwise)),
            "pose bins": len(classifier.pose_bins),
            "features": len(classifier.pool),
        }
        return sizes | {name: f"{count:,}" for name, count in counts.items()}

    before, after = summarize_model(source), summarize_model(model)
    return [f"  {name:<15}{before[name]} -> {after[name]}" for name in before if before[name] != after[name]]
