"""The trainers of the verifier, the occlusion classifier and the appearance matcher."""

import numpy as np
import pytest

import mien
import photos
from mien.detection import Candidate
from mien.detection.verifier import collect_evidence
from mien.image import Image
from mien.observation import FaceObserver
from mien.occlusion import MOUTH
from mien.opencv import cv2
from mien_trainer.appearance import sample_match_examples, train_appearance_matcher
from mien_trainer.augmentation import AnnotatedFace, crop_to_face, mirror_face
from mien_trainer.cascade.candidates import CandidateCollector, LabelledCandidate
from mien_trainer.cascade.verifier import train_verifier
from mien_trainer.networks import OptimizerConfig
from mien_trainer.occlusion import sample_occlusion_examples, train_occlusion_classifier

BACKGROUNDS = [cv2.resize(np.random.default_rng(0).integers(256, size=(9, 12), dtype=np.uint8), (160, 120))]
OPTIMIZER = OptimizerConfig(200, 0.01, batch_size=64)


@pytest.fixture(scope="module")
def model():
    return mien.load()


@pytest.fixture(scope="module")
def face(model):
    pixels = photos.load_astronaut()
    return crop_to_face(AnnotatedFace(pixels, model.analyze(pixels)[0].landmarks))


def test_the_verifier_learns_classes_that_are_not_linearly_separable(model):
    rng, pool = np.random.default_rng(0), model.verifier.pool

    def sample_candidates(count):
        return [
            LabelledCandidate(
                (128 + 40 * cluster + rng.normal(0, 10, len(pool))).astype(np.uint8),
                rng.normal(),
                cluster != 0,
                Candidate(mien.Box(0, 0, 9, 9), rng.random(), 2),
            )
            for cluster in rng.integers(-1, 2, count).tolist()
        ]

    verifier = train_verifier(pool, sample_candidates(300), sample_candidates(200), rng, OPTIMIZER)
    for features, alignment_logit, is_face, candidate in sample_candidates(50):
        logit = verifier.alignment_weight * alignment_logit + verifier.network(features[None]).item()
        assert (verifier.predict(collect_evidence(candidate, logit)) > 0.5) == is_face


def test_faces_give_positives_and_parts_of_heads_give_negatives(model, face):
    rng = np.random.default_rng(0)
    collector = CandidateCollector(model.detector, model.aligner, model.verifier.pool, BACKGROUNDS, rng)
    assert sum(example.is_face for _ in range(20) for example in collector.collect_from_face(face)) >= 17
    negatives = [example for _ in range(60) for example in collector.collect_from_head(face)]
    negatives += collector.collect_from_background(BACKGROUNDS[0])
    assert {example.is_face for example in negatives} == {False}


def test_the_occlusion_classifier_learns_to_flag_a_mask(model, face):
    rng, pool = np.random.default_rng(0), model.occlusion_classifier.pool
    examples = sample_occlusion_examples([face], BACKGROUNDS, model.aligner, pool, 300, rng)
    classifier = train_occlusion_classifier(examples, pool, rng, OPTIMIZER)
    masked = cv2.fillPoly(face.pixels.copy(), [face.landmarks[[*range(2, 15), 30]].astype(np.int32)], 200)
    observer = FaceObserver(model.aligner, [pool])
    features = [
        observer.observe_landmarks(Image(pixels), face.landmarks).get_features(pool)
        for pixels in (face.pixels, masked)
    ]
    assert classifier(np.stack(features))[0].tolist() == [0, MOUTH]


def test_the_matcher_learns_to_tell_a_face_from_its_mirror_image(model, face):
    rng, subjects = np.random.default_rng(0), [[face], [mirror_face(face)]]
    training, (positives, negatives) = (
        sample_match_examples(subjects, BACKGROUNDS, model.aligner, count, rng) for count in (150, 40)
    )
    network = train_appearance_matcher(*training, rng, OPTIMIZER).network
    assert np.mean(network(positives) > network(negatives)) > 0.85
