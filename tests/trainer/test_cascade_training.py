import itertools
from dataclasses import replace

import cv2
import numpy as np
import pytest

import mien
import mien_export
import photos
import toys
from mien.detection import Verifier
from mien.detection.scan import Grid, Scanner
from mien.image import Image
from mien.results import Box
from mien_device.cli import main
from mien_trainer.cascade.fcboost import FCBoost
from mien_trainer.cascade.features import FEATURES
from mien_trainer.cascade.lagrangian import SHARPNESS, Lagrangian
from mien_trainer.cascade.learners import Learner, Stage, WindowSet, assemble_cascade, count_common_bits
from mien_trainer.cascade.positives import PoseRange
from mien_trainer.cascade.stagewise import Stagewise
from mien_trainer.cascade.task import StoppingCriteria
from mien_trainer.cascade.training import train_cascade
from mien_trainer.cascade.verifier import train_stacked_stages
from mien_trainer.cascade.window import AnnotatedImage, ScanWindow
from mien_trainer.commands.train_detector import _can_align_objects

TRAINERS = {
    "viola-jones": Stagewise(chained=False),
    "chain": Stagewise(chained=True),
    "last-stage": FCBoost(multiplicative=False),
    "multiplicative": FCBoost(multiplicative=True),
}
CRITERIA = StoppingCriteria(detection_rate=0.9, false_rate=2e-3, max_learners=25, negative_count=500)
BACKGROUNDS = [AnnotatedImage(toys.create_image(seed, 120, 160)) for seed in range(12)]


def draw_sign(seed: int) -> np.ndarray:
    """A bright plate with a dark ring, half again as wide as it is high."""
    rng = np.random.default_rng(seed)
    plate = np.full((40, 60), rng.integers(150, 250), np.uint8)
    return cv2.ellipse(
        plate, ((30, 20), tuple(rng.uniform((34, 22), (42, 28))), 0), (int(rng.integers(60)),), 6
    )


def draw_scene_with_sign() -> np.ndarray:
    scene = toys.create_image(99, 200, 260)
    scene[60:120, 100:190] = cv2.resize(draw_sign(99), (90, 60))
    return scene


def train_sign_detector(
    trainer,
    feature: str = "pixel",
    criteria: StoppingCriteria = CRITERIA,
    backgrounds=BACKGROUNDS,
    seed: int = 0,
):
    objects = [[AnnotatedImage.from_box(draw_sign(i), Box(0, 0, 60, 40))] for i in range(18)]
    return train_cascade(objects, backgrounds, trainer, FEATURES[feature], PoseRange(), criteria, seed)


def compute_reference_lagrangian(
    objective: Lagrangian, scores: np.ndarray, stage_costs: list[float]
) -> float:
    predictor, cost = scores[-1], stage_costs[-1]
    for f, stage_cost in zip(scores[-2::-1], stage_costs[-2::-1], strict=True):
        passes = (1 + np.tanh(SHARPNESS * f)) / 2
        predictor = f * (1 - passes) + passes * predictor * (f if objective.multiplicative else 1)
        cost = stage_cost + passes * cost
    risk = (objective.costs * np.exp(-objective.labels * predictor)).sum()
    return risk + objective.eta * (objective.window_frequencies * cost).sum()


def create_objective(multiplicative: bool) -> Lagrangian:
    labels = np.repeat([1.0, -1.0], (5, 7))
    return Lagrangian(multiplicative, 0.05, labels, np.where(labels > 0, 0.9 / 5, 0.1 / 7), (labels < 0) / 7)


@pytest.mark.parametrize("multiplicative", [False, True])
@pytest.mark.parametrize("stages", [1, 2, 4])
def test_fcboost_weights_match_finite_differences(multiplicative, stages):
    rng = np.random.default_rng(stages)
    objective, scores, costs = (
        create_objective(multiplicative),
        rng.normal(0.2, 0.4, (stages, 12)),
        [1, 3, 2, 5][:stages],
    )
    for k, view in enumerate(objective.create_stage_views(scores, costs)):
        for i, negative_gradient in enumerate(view.compute_negative_gradients()):
            perturbation = np.zeros_like(scores)
            perturbation[k, i] = 1e-6
            lower, upper = (
                compute_reference_lagrangian(objective, scores + side * perturbation, costs)
                for side in (-1, 1)
            )
            assert negative_gradient == pytest.approx((lower - upper) / 2e-6, abs=1e-7)
        changed, increased_costs = scores.copy(), costs + 4 * np.eye(stages)[k]
        changed[k] += rng.normal(size=12)
        assert view.compute_loss(changed[k], 4) == pytest.approx(
            compute_reference_lagrangian(objective, changed, increased_costs)
        )


@pytest.mark.parametrize("multiplicative", [False, True])
def test_a_neutral_stage_changes_nothing(multiplicative):
    rng = np.random.default_rng(0)
    objective, scores = create_objective(multiplicative), rng.normal(size=(3, 12))
    neutral = np.ones(12) if multiplicative else scores[-1]
    longer = objective.create_stage_views(np.vstack((scores, neutral)), [1, 2, 3, 0])[-1]
    assert longer.compute_loss(neutral) == pytest.approx(
        compute_reference_lagrangian(objective, scores, [1, 2, 3])
    )


@pytest.mark.parametrize("name", FEATURES)
def test_training_features_match_the_scanner(name):
    rng, feature = np.random.default_rng(0), FEATURES[name](ScanWindow(19, 14, 1))
    windows = np.array([toys.create_image(seed, 14, 19) for seed in range(128)])
    pool, tests = (
        WindowSet(feature, feature.prepare_windows(windows)),
        feature.perturb_tests(feature.sample_tests(24, rng), rng),
    )
    thresholds = feature.sample_thresholds(pool.planes, tests, rng.integers(128, size=24))

    results = np.array(
        [feature.evaluate_test(pool.planes, *pair) for pair in zip(tests, thresholds, strict=True)]
    )
    bits = feature.evaluate_tests_packed(pool.planes, tests, thresholds)
    np.testing.assert_array_equal(
        np.unpackbits(bits[:, None], axis=1, bitorder="little").reshape(24, -1), results
    )
    np.testing.assert_array_equal(count_common_bits(bits, bits[:5]), results.astype(int) @ results[:5].T)

    depth = feature.depth
    learners = [
        Learner(tests[i : i + depth], thresholds[i : i + depth], rng.integers(-9, 10, 2**depth, np.int16))
        for i in range(0, 24, depth)
    ]
    stages = [Stage(learners[:2], learners[2:3], -8), Stage(learners[3:4], learners[4:], -8)]
    scanner, margins = Scanner(assemble_cascade(feature, stages)), pool.compute_stage_margins(stages)
    scanned = [scanner.scan_tile(Image(window), Grid(0, 0, 1, 1, 1))[:, 2].tolist() for window in windows]
    assert scanned == [[last] if min(first, last) >= 0 else [] for first, last in margins.T]
    assert 10 < sum(map(len, scanned)) < 120


@pytest.mark.parametrize("feature", FEATURES)
@pytest.mark.parametrize("name", TRAINERS)
def test_each_trainer_meets_its_detection_rate_and_finds_the_object(name, feature):
    trained = train_sign_detector(TRAINERS[name], feature)
    assert trained.detection_rate >= CRITERIA.detection_rate
    assert trained.false_rate < 0.02
    assert trained.cascade.width > trained.cascade.height
    candidates = Scanner(trained.cascade).scan(Image(draw_scene_with_sign()), 70)
    assert any(candidate.box.overlap(Box(100, 60, 90, 60)) > 0.8 for candidate in candidates[:2])


@pytest.mark.parametrize("name", ["chain", "last-stage"])
def test_the_same_seed_gives_the_same_model(name):
    criteria = replace(CRITERIA, max_learners=3)
    first, again, other = (
        mien_export.to_bytes(
            mien.Model(train_sign_detector(TRAINERS[name], criteria=criteria, seed=seed).cascade)
        )
        for seed in (1, 1, 2)
    )
    assert first == again != other


def test_a_larger_eta_shortens_the_first_stages():
    faint = [
        cv2.addWeighted(draw_sign(i), 0.25, toys.create_image(100 + i, 40, 60), 0.75, 0) for i in range(30)
    ]
    objects = [[AnnotatedImage.from_box(pixels, Box(0, 0, 60, 40))] for pixels in faint]
    slow, fast = (
        train_cascade(
            objects, BACKGROUNDS, FCBoost(False, eta), FEATURES["haar"], PoseRange(), CRITERIA, 2
        ).cascade
        for eta in (0.0, 0.2)
    )
    assert fast.stages[:3, :2].sum() < slow.stages[:3, :2].sum()


def test_training_reports_exhausted_negatives():
    criteria = replace(CRITERIA, false_rate=1e-8, max_learners=200)
    trained = train_sign_detector(
        TRAINERS["chain"], criteria=criteria, backgrounds=[AnnotatedImage(toys.create_image(0, 48, 48))]
    )
    assert "negatives ran out" in trained.stop_reason
    assert trained.detection_rate >= criteria.detection_rate


@pytest.mark.parametrize(("stages", "is_learnable"), [(1, False), (3, True)])
def test_stacked_stages_learn_exactly_two_of_three(stages, is_learnable):
    inputs = np.array(list(itertools.product((-1.0, 1.0), repeat=3)))
    expected = (inputs < 0).sum(axis=1) == 2
    stack = Verifier(train_stacked_stages(inputs.repeat(20, axis=0), expected.repeat(20), stages))
    assert ([stack.predict(row) >= 0.5 for row in inputs] == expected.tolist()) == is_learnable


@pytest.fixture
def input_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for directory, images in (
        ("signs", map(draw_sign, range(8))),
        ("scenes", (scene.pixels for scene in BACKGROUNDS[:4])),
    ):
        (tmp_path / directory).mkdir()
        for i, pixels in enumerate(images):
            cv2.imwrite(f"{directory}/{i}.png", pixels)
    cv2.imwrite("street.png", draw_scene_with_sign())
    (tmp_path / "empty").mkdir()
    (tmp_path / "boxes.csv").write_text("\ufeffFile;X;Y;Width;Height\nstreet.png;100;60;90;60\n")
    (tmp_path / "outside.csv").write_text("path,x,y,w,h\nstreet.png,900,60,90,60\n")
    (tmp_path / "fractions.csv").write_text("path,x,y,w,h\nstreet.png,0.4,0.3,0.3,0.3\n")
    (tmp_path / "corners.csv").write_text("path,left,top,right,bottom\nstreet.png,100,60,190,120\n")
    return tmp_path


@pytest.mark.parametrize("objects", ["signs", "boxes.csv"])
def test_the_command_writes_only_a_detector_for_other_objects(input_directory, capsys, monkeypatch, objects):
    monkeypatch.setattr(
        "mien_trainer.cascade.task.StoppingCriteria",
        lambda *given: StoppingCriteria(*given, negative_count=500),
    )
    assert main(["train-detector", objects, "scenes", "--false-rate", "1e-4", "--out", "m.mien"]) == 0
    assert "the detector alone" in capsys.readouterr().out
    assert (
        mien.load("m.mien").detect(draw_scene_with_sign(), min_face=60)[0].box.overlap(Box(100, 60, 90, 60))
        > 0.8
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("signs", "give OBJECTS and BACKGROUNDS"),
        ("signs --from-opencv x.xml", "give OBJECTS and BACKGROUNDS"),
        ("nowhere scenes", "is missing"),
        ("signs empty", "has no images"),
        ("signs signs", "whole scenes"),
        ("street.png scenes", "zip"),
        ("outside.csv scenes", "outside it"),
        ("fractions.csv scenes", "in pixels"),
        ("corners.csv scenes", "path,x,y,w,h"),
        ("signs scenes --eta 0.1", "FCBoost"),
        ("signs scenes --detection-rate 95", "--detection-rate is"),
        ("signs scenes --false-rate nan", "--false-rate is"),
        ("signs scenes --out empty", "cannot be written"),
        ("boxes.csv scenes --out boxes.csv", "is an input"),
    ],
)
def test_bad_input_gets_one_line(input_directory, capsys, arguments, cause):
    assert main(["train-detector", "--alone", "--out", "m.mien", *arguments.split()]) != 0
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not (input_directory / "m.mien").exists()


def test_the_bundled_aligner_accepts_a_face_box_but_not_an_eye_box():
    model, pixels = mien.load(), photos.load_astronaut()
    (face,) = model.analyze(pixels)
    eyes = face.box._replace(y=face.landmarks[36:48, 1].mean() - 0.2 * face.box.h, h=0.4 * face.box.h)
    assert [
        _can_align_objects(model.aligner, [AnnotatedImage.from_box(pixels, box)]) for box in (face.box, eyes)
    ] == [
        True,
        False,
    ]
