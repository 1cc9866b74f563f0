"""Small random components and models. Each builder takes a seed or a generator, and is deterministic."""

from collections import deque
from dataclasses import replace

import numpy as np

from mien.actions import ActionRegressor
from mien.detection.cascade import STORED_TYPES, Cascade
from mien.detection.verifier import Verifier
from mien.expression.classifier import Classifier, Window
from mien.expression.forest import LEFT_IS_LEAF, RIGHT_IS_LEAF, Forest, pack_splits
from mien.expression.temporal import TemporalFilterParameters
from mien.features.pool import POINTS, FeaturePool
from mien.landmarks.aligner import Aligner, AlignmentStep
from mien.landmarks.pose import HeadModel, PoseBins
from mien.layers import DenseLayer, Mlp
from mien.model import Model
from mien.occlusion import OcclusionClassifier
from mien.tracking import AppearanceMatcher

Seed = int | np.random.Generator

KINDS = ("rf", "full", "pcrf", "mvrf", "mvpcrf")
LEAF_KINDS = ("vote", "refined")
LABELS = ("neutral", "happiness", "surprise")


def create_mean_shape(crop_size: int = 32, points: int = POINTS) -> np.ndarray:
    """Scattered points, the same on every call. Of 68, those of the eyes lie where eyes do."""
    shape = np.random.default_rng(0).uniform(0.15, 0.85, (points, 2))
    if points == POINTS:
        shape[36:48] = 0.1 * shape[36:48] + np.repeat([[0.28, 0.3], [0.62, 0.3]], 6, axis=0)
    return (crop_size * shape).astype(np.float32)


def create_image(seed: Seed = 0, height: int = 96, width: int = 128) -> np.ndarray:
    """Grey blocks under noise, so that there are edges at every scale."""
    rng = np.random.default_rng(seed)
    blocks = rng.integers(0, 216, (height // 8 + 1, width // 8 + 1)).repeat(8, axis=0).repeat(8, axis=1)
    return (blocks[:height, :width] + rng.integers(0, 40, (height, width))).astype(np.uint8)


def create_forest(
    seed: Seed = 0,
    *,
    trees: int = 6,
    depth: int = 3,
    complete: bool = True,
    features: int = 20,
    paired: bool = False,
    labels: int = len(LABELS),
    leaf_kind: str = "refined",
) -> Forest:
    """Trees over `features` and, if `paired`, their changes. Irregular ones are at most `depth` deep, and some
    are a single leaf."""
    rng = np.random.default_rng(seed)
    shapes = [_draw_tree_flags(rng, depth, 1.0 if complete else 0.7) for _ in range(trees)]
    flags = np.array([flag for shape in shapes for flag in shape], np.uint16)
    inputs = rng.integers(0, 2 * features if paired else features, len(flags))
    thresholds = np.where(inputs < features, *rng.integers([[10], [-30]], [[200], [30]], (2, len(flags))))
    leaves = rng.integers(0 if leaf_kind == "vote" else -128, 128, (len(flags) + trees, labels), np.int8)
    counts = np.array([len(shape) for shape in shapes], np.uint32)
    return Forest(counts, pack_splits(inputs, thresholds, flags), leaves)


def _draw_tree_flags(rng: np.random.Generator, depth: int, split_probability: float) -> list[int]:
    flags = []
    levels = deque([1] if depth and rng.random() < split_probability else [])
    while levels:
        level = levels.popleft()
        left, right = (level < depth) & (rng.random(2) < split_probability)
        levels.extend([level + 1] * (int(left) + int(right)))
        flags.append(LEFT_IS_LEAF * (not left) + RIGHT_IS_LEAF * (not right))
    return flags


def create_pool(
    seed: Seed = 0, *, crop_size: int = 32, distances: int = 9, angles: int = 7, boxes: int = 5
) -> FeaturePool:
    """Boxes are of any size up to the crop's, and some are centred outside it."""
    rng = np.random.default_rng(seed)

    def choose_points(count: int, each: int) -> np.ndarray:
        return rng.random((count, POINTS)).argsort(axis=1)[:, :each].astype(np.uint8)

    return FeaturePool(
        crop_size,
        create_mean_shape(crop_size),
        choose_points(distances, 2),
        np.concatenate([choose_points(angles, 3), rng.integers(0, 2, (angles, 1), np.uint8)], axis=1),
        np.repeat([0.1, -0.9], [distances, angles]).astype(np.float32),
        rng.uniform(110, 150, distances + angles).astype(np.float32),
        choose_points(boxes, 3),
        (2 * rng.dirichlet(np.ones(3), boxes) - 1 / 3).astype(np.float32),
        np.ceil(min(crop_size, 255) * rng.random((boxes, 2)) ** 2).astype(np.uint8),
    )


def create_head_model(seed: Seed = 0, *, points: int = POINTS) -> HeadModel:
    rng = np.random.default_rng(seed)
    indices = rng.choice(points, min(points, 8), replace=False).astype(np.int32)
    depths = rng.uniform(-0.3, 0.3, len(indices))
    return HeadModel(
        indices, (0.2 * np.c_[create_mean_shape(1, points)[indices] - 0.5, depths]).astype(np.float32)
    )


def create_aligner(
    seed: Seed = 0,
    *,
    crop_size: int = 32,
    points: int = POINTS,
    modes: int = 4,
    passes: int = 2,
    steps: int = 2,
) -> Aligner:
    """It moves the points by about a pixel, and takes whatever it is shown for a face."""
    rng = np.random.default_rng(seed)

    def create_step() -> AlignmentStep:
        read = rng.permutation(points)[: rng.integers(1, min(points, 12) + 1)].astype(np.uint8)
        moved = rng.integers(1, modes + 1)
        cell_size = int(rng.integers(1, 6))
        weights = rng.integers(-127, 128, (moved + 1, 32 * len(read)), np.int8)
        scales = rng.uniform(2e-6, 8e-6, moved + 1).astype(np.float32)
        anchor_weights = rng.normal(0, 0.05, (2 * len(read), moved + 1)).astype(np.float32)
        bias = np.append(rng.normal(0, 0.1, moved), 5).astype(np.float32)
        return AlignmentStep(
            cell_size,
            read,
            DenseLayer(weights, scales, bias),
            anchor_weights,
        )

    return Aligner(
        crop_size,
        create_mean_shape(crop_size, points),
        rng.normal(0, 0.5, (modes, 2 * points)).astype(np.float32),
        tuple(tuple(create_step() for _ in range(steps)) for _ in range(passes)),
        create_head_model(rng, points=points),
    )


def create_pose_bins(seed: Seed = 0, *, bins: int = 3) -> PoseBins:
    if bins == 1:
        return PoseBins.create_single_bin()
    centres_deg = np.c_[np.linspace(-30, 30, bins), np.zeros(bins)].astype(np.float32)
    table = np.random.default_rng(seed).dirichlet(np.ones(bins), (7, 3)).astype(np.float32)
    return PoseBins(centres_deg, table, 15.0)


def create_classifier(
    seed: Seed = 0,
    *,
    kind: str = "mvpcrf",
    leaf_kind: str = "refined",
    complete: bool = True,
    trees: int = 6,
    depth: int = 3,
    labels: tuple[str, ...] = LABELS,
    over: FeaturePool | None = None,
    resting: bool = False,
) -> Classifier:
    """`kind` is one of `KINDS`, and every forest has `trees` trees. They test the pool `over`, or a new one.

    A `resting` classifier has the bundled design, and any other the paper's window.
    """
    rng = np.random.default_rng(seed)
    features = create_pool(rng) if over is None else over
    bins = 3 if kind.startswith("mv") else 1
    conditions = {"rf": 0, "full": 1, "pcrf": len(labels)}[kind.removeprefix("mv")]

    def create_forests(count: int, paired: bool) -> tuple[Forest, ...]:
        sizes = {"trees": trees, "depth": depth, "features": len(features), "labels": len(labels)}
        return tuple(
            create_forest(rng, complete=complete, paired=paired, leaf_kind=leaf_kind, **sizes)
            for _ in range(count)
        )

    scales = (
        {"static_scale": 0.05, "pair_scale": 0.04, "static_weight": 0.5} if leaf_kind == "refined" else {}
    )
    return Classifier(
        labels,
        labels[0],
        features,
        create_pose_bins(rng, bins=bins),
        static=create_forests(bins, paired=False),
        static_trees=trees,
        pairwise=create_forests(bins * conditions, paired=True),
        pair_trees=max(1, 2 * trees // 3),
        leaf_kind=leaf_kind,
        **(_create_baseline_fields(rng, features, len(labels)) if resting else {"window": Window(0.3, 0.1)}),
        **scales,
    )


def create_linear_layer(seed: Seed, over: FeaturePool, outputs: int) -> DenseLayer:
    weights = np.random.default_rng(seed).normal(0, 0.02 / len(over) ** 0.5, (outputs, len(over)))
    return DenseLayer.quantize_for_features(weights, -128 * weights.sum(axis=1), np.full(len(over), 128))


def create_action_regressor(
    seed: Seed, over: FeaturePool, names: tuple[str, ...] = ("jawOpen", "eyeBlinkLeft", "eyeBlinkRight")
) -> ActionRegressor:
    rng = np.random.default_rng(seed)
    shapes = (5, 7), 7, (7, len(names)), len(names)
    projection = create_linear_layer(rng, over, 5)
    hidden, hidden_bias, output, output_bias = (
        rng.standard_normal(shape, np.float32) / 3 for shape in shapes
    )
    layers = DenseLayer.from_floats(hidden.T, hidden_bias), DenseLayer.from_floats(output.T, output_bias)
    return ActionRegressor(names, over, Mlp((projection, *layers), ("identity", "relu", "sigmoid")))


def add_encoder(seed: Seed, plain: Classifier) -> Classifier:
    """Return the classifier with an encoder of as many outputs as its forests have inputs, the speech level aside."""
    rng, output_count = np.random.default_rng(seed), len(plain.pool) - 1
    output = DenseLayer.quantize(rng.normal(0, 40, (output_count, 8)), np.full(output_count, 128))
    return replace(
        plain, encoder=Mlp((create_linear_layer(rng, plain.pool, 8), output), ("relu", "identity"))
    )


def create_occlusion_classifier(seed: Seed, over: FeaturePool) -> OcclusionClassifier:
    return OcclusionClassifier(over, Mlp((create_linear_layer(seed, over, 3),), ("identity",)))


def create_verifier_network(seed: Seed, over: FeaturePool, hidden_count: int, bias: float = 0.5) -> Mlp:
    output = DenseLayer.from_floats([np.resize([0.3, -0.2], hidden_count)], [bias])
    return Mlp((create_linear_layer(seed, over, hidden_count), output), ("relu", "identity"))


def create_matcher() -> AppearanceMatcher:
    """Faces match if their descriptors are close."""
    return AppearanceMatcher(Mlp((DenseLayer.from_floats([[-6] * 8 + [0, 0]], [16]),), ("identity",)))


def _create_baseline_fields(seed: Seed, over: FeaturePool, labels: int) -> dict:
    rng = np.random.default_rng(seed)
    return {
        "temporal_filter": TemporalFilterParameters(0.07, 0.5, 3.0, 0.1, 2.0),
        "static_linear": create_linear_layer(rng, over, labels),
        "pair_linear": create_linear_layer(rng, over, labels),
        "neutral_features": rng.integers(0, 256, len(over), np.uint8),
    }


def create_cascade(seed: Seed = 0, *, feature: str = "pixel") -> Cascade:
    """Two stages, which pass a good share of all windows."""
    rng = np.random.default_rng(seed)
    side, learners = 16, 6
    if feature == "channel":
        tests, cuts = rng.integers((7, 7, 4), size=(learners, 4, 2, 3)), rng.integers(4, size=(learners, 4))
        tests[..., 1, 2] = tests[..., 0, 2]
    elif feature == "pixel":
        tests, cuts = rng.integers(0, side, (learners, 4, 4)), rng.integers(-10, 10, (learners, 4))
    else:
        tests = rng.integers([0, 0, 1, 1, 0], [8, 8, 9, 9, 1], (learners, 2, 3, 5))
        # Equal rectangles of opposite weights, so that a test can go either way.
        tests[..., 1, 2:4], tests[..., 4] = tests[..., 0, 2:4], (2, -2, 0)
        tests[0, 0, :, 2:] = [[4, 4, -1], [4, 4, 2], [4, 4, -1]]
        cuts = rng.normal(0, 0.02, (learners, 2))
    votes = rng.integers(-40, 50, (learners, 2 ** cuts.shape[1]), np.int16)
    votes -= votes.mean(axis=1, keepdims=True).astype(np.int16)
    stages = np.array([[2, 1, -10], [2, 1, 0]], np.int32)
    cut_type, vote_type = STORED_TYPES[feature]
    arrays = tests.astype(np.int8), cuts.astype(cut_type), votes.astype(vote_type), stages
    return Cascade(side, side, 1, feature, *arrays, 0.01, 1.5)


def create_verifier() -> Verifier:
    return Verifier(np.array([[0, 0.1, 0.1, 1, 0], [-1, 0, 0, 0.5, 2]], np.float32))


def create_model(seed: Seed = 0, *, feature: str = "pixel", **classifier_options) -> Model:
    """A model with the components of the paper. It finds "faces" in any `create_image`."""
    rng = np.random.default_rng(seed)
    return Model(
        detector=create_cascade(rng, feature=feature),
        verifier=create_verifier(),
        aligner=create_aligner(rng),
        classifier=create_classifier(rng, **classifier_options),
        appearance_matcher=create_matcher(),
        provenance={"data": "random numbers"},
    )


def add_networks(seed: Seed, plain: Aligner) -> Aligner:
    """The aligner, with filters, hidden units or both in its steps."""
    rng = np.random.default_rng(seed)

    def create_layer(units: int, inputs: int) -> DenseLayer:
        scales, bias = rng.uniform((1e-3, 0), (4e-3, 20), (units, 2)).T.astype(np.float32, order="C")
        return DenseLayer(rng.integers(-127, 128, (units, inputs), np.int8), scales, bias)

    def add_layers(step: AlignmentStep) -> AlignmentStep:
        each, units = ((3, 0), (0, 4), (5, 6))[rng.integers(3)]
        width = len(step.points) * (each or 32)
        return replace(
            step,
            filters=create_layer(width, 32) if each else None,
            hidden=create_layer(units, width) if units else None,
            output=replace(
                step.output, weights=rng.integers(-127, 128, (step.mode_count + 1, width + units), np.int8)
            ),
            logit_decay=0.5,
        )

    passes = tuple(tuple(map(add_layers, steps)) for steps in plain.passes)
    return replace(plain, passes=passes, head=replace(plain.head, pitch_gain=1.3))


def create_full_model(seed: Seed = 0, **classifier_options) -> Model:
    """The bundled design: every component and field that the format has, with all outputs on one pool."""
    rng = np.random.default_rng(seed)
    plain = create_model(rng, feature="channel", resting=True, **classifier_options)
    over = plain.classifier.pool
    return replace(
        plain,
        verifier=replace(plain.verifier, pool=over, network=create_verifier_network(rng, over, 2)),
        aligner=add_networks(rng, plain.aligner),
        action_regressor=create_action_regressor(rng, over),
        occlusion_classifier=create_occlusion_classifier(rng, over),
    )
