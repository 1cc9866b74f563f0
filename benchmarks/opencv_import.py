"""Imported Haar cascades against OpenCV 4's own detections, on portraits.

python benchmarks/opencv_import.py --data DATA
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np

import opencv_haar
from comparison import create_parser
from mien.detection import STRIDE, Grid, Scanner
from mien.image import Image
from mien.results import Box
from mien_trainer.bundled.archives import read_archive
from mien_trainer.cascade.opencv_xml import read_opencv_cascade

CASCADE_NAMES = ("frontalface_default", "frontalface_alt", "frontalface_alt2", "frontalface_alt_tree", "eye")
TOY_CASCADE = """<opencv_storage><toy><size>24 24</size><stages><_><trees><_><_>
<feature><rects><_>0 0 24 24 -1.</_><_>12 0 12 24 2.</_></rects></feature>
<threshold>0.8</threshold><left_val>-1</left_val><right_val>1</right_val>
</_></_></trees><stage_threshold>0</stage_threshold></_></stages></toy></opencv_storage>"""

Detect = Callable[..., list[list[list[int]]]]  # `opencv_haar.detect_objects` with its interpreter bound


def compare_windows(detect: Detect, path: Path, portraits: list[np.ndarray]) -> str:
    """Compare accepted windows at the cascade's own size, where neither program resamples the image."""
    scanner = Scanner(cascade := read_opencv_cascade(path))
    size = cascade.width, cascade.height
    side = 200 if "eye" in path.name else round(1.6 * cascade.width)
    images = [cv2.resize(pixels, (side, side * 5 // 4), interpolation=cv2.INTER_AREA) for pixels in portraits]
    opencv_boxes = detect(path, images, minNeighbors=0, minSize=size, maxSize=size)
    common_count = opencv_only = mien_only = 0
    for pixels, boxes in zip(images, opencv_boxes, strict=True):
        rows, columns = (np.array(pixels.shape) - size[::-1]) // STRIDE + 1
        hits = scanner.scan_tile(Image(pixels), Grid(0, 0, 1, int(columns), int(rows)))
        mien_results, corners = (
            {(STRIDE * x, STRIDE * y) for x, y, _ in hits.tolist()},
            {(x, y) for x, y, _, _ in boxes},
        )
        common_count += len(mien_results & corners)
        opencv_only += len(corners - mien_results)
        mien_only += len(mien_results - corners)
    return f"windows: {common_count} by both, {opencv_only} by OpenCV alone, {mien_only} by Mien alone"


def compare_objects(detect: Detect, path: Path, portraits: list[np.ndarray]) -> str:
    scanner = Scanner(read_opencv_cascade(path))
    common_count = opencv_count = mien_count = 0
    for pixels, boxes in zip(portraits, detect(path, portraits), strict=True):
        mien_results = [candidate.box for candidate in scanner.scan(Image(pixels), 1)]
        common_count += sum(
            any(Box(*box).overlap(mien_box) > 0.7 for mien_box in mien_results) for box in boxes
        )
        opencv_count, mien_count = opencv_count + len(boxes), mien_count + len(mien_results)
    return f"objects: {common_count} of OpenCV's {opencv_count} are among Mien's {mien_count}"


def main() -> None:
    args = create_parser(__doc__, peer=True).parse_args()
    if args.smoke:
        paths, detect = [args.data / "toy.xml"], lambda _, images, **options: [[] for _ in images]
        paths[0].write_text(TOY_CASCADE)
    else:
        directory = opencv_haar.find_cascade_directory(args.peers)
        paths = [directory / f"haarcascade_{name}.xml" for name in CASCADE_NAMES]
        detect = partial(opencv_haar.detect_objects, args.peers)
    portraits = [
        cv2.resize(pixels, (200, 250)) for pixels in read_archive(args.data, "portraits", "val").images
    ]
    for path in paths:
        print(
            path.stem,
            compare_windows(detect, path, portraits),
            compare_objects(detect, path, portraits),
            sep="\n  ",
        )


if __name__ == "__main__":
    main()
