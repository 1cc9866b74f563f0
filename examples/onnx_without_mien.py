"""Classify a facial expression with an ONNX export, onnxruntime and landmarks from anywhere. Mien is not imported.

    mien export --format onnx --out exported
    python onnx_without_mien.py exported smile.png smile.txt
    python onnx_without_mien.py exported smile.png smile.txt --rest neutral.png neutral.txt

A landmark file has 68 lines of "x y", in pixels and in the iBUG order. With --rest, the face is paired with the
same person's neutral face, and the trees are sampled from the forests for that earlier label. That is one frame's
evidence: `mien run` also learns the neutral face, masks occluded regions, and filters the scores over time.
"""

import argparse
import json
from pathlib import Path

import cv2
import numpy as np
import onnxruntime


class OnnxClassifier:
    def __init__(self, directory: Path) -> None:
        self.description = json.loads((directory / "model.json").read_text(encoding="utf-8"))
        self.graphs = {
            path.name: onnxruntime.InferenceSession(path)
            for path in directory.glob("*.onnx")
            if path.stem not in ("mien", "pipeline")
        }

    def extract_features(self, grey: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
        inputs = {"image": grey, "landmarks": landmarks[None].astype(np.float32)}
        crop, shape = self.graphs["crop.onnx"].run(None, inputs)
        return self.graphs["features.onnx"].run(None, {"crop": crop, "shape": shape})[0]

    def predict_static(self, features: np.ndarray, pose_deg: tuple[float, float]) -> np.ndarray:
        return self._normalize_scores(self._compute_static_scores(features, pose_deg))

    def predict_pairwise(
        self, features: np.ndarray, pose_deg: tuple[float, float], earlier: np.ndarray, label: str
    ) -> np.ndarray:
        """Return the probabilities for a frame and an earlier one that showed `label`."""
        model, pose_weights = self.description, self._get_pose_weights(pose_deg)
        is_conditional = len(model["pairwise"]) > len(pose_weights)
        prior = np.array(model["labels"]) == label if is_conditional else 1
        weights = np.outer(pose_weights, prior).ravel()
        leaf = self._average_leaves(
            model["pairwise"], weights, model["pair_trees"], features=features, earlier=earlier
        )
        static_scores = self._compute_static_scores(features, pose_deg)
        return self._normalize_scores(model["static_share"] * static_scores + model["pair_scale"] * leaf)

    def _compute_static_scores(self, features: np.ndarray, pose_deg: tuple[float, float]) -> np.ndarray:
        forests = self.description["static"]
        weights = self._get_pose_weights(pose_deg) if len(forests) > 1 else np.ones(1)
        leaf = self._average_leaves(forests, weights, self.description["static_trees"], features=features)
        return self.description["static_scale"] * leaf

    def _get_pose_weights(self, pose_deg: tuple[float, float]) -> np.ndarray:
        table = np.array(self.description["pose_bins"]["table"])
        cells = np.array(table.shape[:2])
        yaw, pitch = np.clip(
            np.divide(pose_deg, self.description["pose_bins"]["step_deg"]) + cells / 2, 0, cells - 1
        )
        return table[int(yaw), int(pitch)]

    def _average_leaves(
        self, forests: list[dict], weights: np.ndarray, tree_count: int, **inputs: np.ndarray
    ) -> np.ndarray:
        """Allocate `tree_count` trees to the forests by weight, and average the leaves that those trees reach."""
        cumulative_weights = np.cumsum(weights * [forest["trees"] > 0 for forest in forests])
        counts = np.diff(
            (cumulative_weights / cumulative_weights[-1] * tree_count + 0.5).astype(int), prepend=0
        )
        total = 0
        for forest, count in zip(forests, counts, strict=True):
            if count:
                draws = np.bincount(np.arange(count) % forest["trees"], minlength=forest["trees"])
                total += self.graphs[forest["file"]].run(
                    None, {"draws": draws[None].astype(np.int32), **inputs}
                )[0][0]
        return total / tree_count

    def _normalize_scores(self, scores: np.ndarray) -> np.ndarray:
        weights = np.exp(scores - scores.max()) if self.description["leaf_kind"] == "refined" else scores
        return weights / weights.sum()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("directory", type=Path)
    parser.add_argument("image")
    parser.add_argument("landmarks")
    parser.add_argument(
        "--pose", nargs=2, type=float, default=(0, 0), metavar=("YAW", "PITCH"), help="in degrees"
    )
    parser.add_argument("--rest", nargs=2, metavar=("IMAGE", "LANDMARKS"))
    args = parser.parse_args()
    classifier = OnnxClassifier(args.directory)
    model = classifier.description

    def read_features(image: str, landmarks: str) -> np.ndarray:
        if (colour := cv2.imread(image)) is None:
            parser.error(f"cannot read the image {image}")
        return classifier.extract_features(cv2.cvtColor(colour, cv2.COLOR_BGR2GRAY), np.loadtxt(landmarks))

    features = read_features(args.image, args.landmarks)
    if not args.rest:
        probabilities = classifier.predict_static(features, args.pose)
    elif model["pairwise"] and model["rest_label"]:
        probabilities = classifier.predict_pairwise(
            features, args.pose, read_features(*args.rest), model["rest_label"]
        )
    else:
        parser.error("--rest needs a model with pairwise forests and a rest label")
    print(json.dumps(dict(zip(model["labels"], probabilities.round(4).tolist(), strict=True))))


if __name__ == "__main__":
    main()
