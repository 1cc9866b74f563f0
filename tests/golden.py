"""Small files of each format version, and what their components gave when the version was settled.

`python tests/golden.py` writes those of the current version. Run it only for a new one: the old files are the test.
"""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import mien
import toy_eyes
import toys
from mien._kernels import lib
from mien.component import get_pointer
from mien.detection.scan import Grid, Scanner
from mien.expression import Pairs, Predictor, encode_rows
from mien.features import FeatureExtractor
from mien.gesture_model import BROW_ACTIONS, JAW_ACTION, create_gesture_state
from mien.image import Image
from mien.landmarks import Crop
from mien.occlusion import EYES, MOUTH
from mien.storage.modelfile import FORMAT_VERSION
from mien_export import save

DIRECTORY = Path(__file__).parent / "runtime" / "golden"


def compute_outputs(model: mien.Model) -> dict[str, Any]:
    """Run the components one by one, on inputs made by arithmetic, so that only a file's meaning can change them."""
    y, x = np.indices((64, 64))
    image = Image(((x // 5 * 53 + y // 7 * 91) % 200 + x * y % 41).astype(np.uint8))
    aligner = model.aligner
    crop, landmarks = Crop(aligner.crop_size, aligner.mean_shape), 1.5 * aligner.mean_shape + 8
    logits = [lib.mien_run_pass(c, crop.c, image.c, get_pointer(landmarks)).logit for c in aligner.c_passes]
    features = FeatureExtractor(model.classifier.pool).extract_from_image(image, landmarks)
    outputs = {
        "hits": sorted(Scanner(model.detector).scan_tile(image, Grid(0, 0, 2, 6, 6)).tolist()),
        "verifier": model.verifier.predict([0.5, 1.0, -0.7]),
        "fits": logits,
        "landmarks": landmarks[::8].tolist(),
        "pose_deg": list(aligner.head.estimate_pose(landmarks)),
        "features": features.tolist(),
        "probabilities": Predictor(model.classifier)(features, -30, 0).tolist(),
    }
    if not model.action_regressor:  # the rest came with format 3
        return outputs
    pairs, (inputs,) = Pairs(model.classifier), encode_rows(model.classifier.encoder, features[None])
    pairs.features[0], pairs.priors[0] = np.roll(inputs, 1), (0.7, 0.2, 0.1)
    predictor = Predictor(model.classifier)
    outputs |= {
        "face logit": 0.5 * model.verifier.alignment_weight + model.verifier.network(features[None]).item(),
        "covers": model.occlusion_classifier.network(features[None]).tolist(),
        "covered features": [
            predictor.mask_occluded_features(features, hidden).tolist() for hidden in (EYES, MOUTH)
        ],
        "actions": model.action_regressor(features[None]).tolist(),
        "pairwise probabilities": predictor(features, -30, 0, pairs).tolist(),
    }
    if not model.eye_model:  # the rest came with format 4
        return outputs
    c_landmarks, c_actions = get_pointer(landmarks), [0.2, 0.4, 0.6, 0.8]
    score_gestures, gesture_state = (
        model.gesture_model.create_scorer(model.action_regressor.names),
        create_gesture_state(),
    )
    return outputs | {
        "eyes": model.eye_model.create_estimator()(image, c_landmarks, 10, -5),
        "gestures": score_gestures(gesture_state, c_landmarks, c_actions, 0),
        "match logit": model.appearance_matcher.network(np.linspace(0, 1, 10)[None]).item(),
    }


def create_complete_model() -> mien.Model:
    model, action_names = toys.create_full_model(6, trees=3, depth=2), (*BROW_ACTIONS, JAW_ACTION)
    classifier = replace(
        model.classifier,
        pair_linear=model.classifier.static_linear,
        temporal_filter=replace(model.classifier.temporal_filter, confirmation_evidence_s=0.5),
    )
    return replace(
        model,
        detector=replace(model.detector, tracking_margin=model.detector.vote_unit),
        classifier=toys.add_encoder(0, classifier),
        action_regressor=toys.create_action_regressor(0, model.classifier.pool, action_names),
        eye_model=toy_eyes.create_eye_model(),
        gesture_model=toy_eyes.create_gesture_model(action_names),
    )


if __name__ == "__main__":
    model, path = create_complete_model(), DIRECTORY / f"v{FORMAT_VERSION}-whole.mien"
    save(model, path)
    lines = (f'"{key}": {json.dumps(value)}' for key, value in compute_outputs(model).items())
    path.with_suffix(".json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
