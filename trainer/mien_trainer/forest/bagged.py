"""The paper's trainer: one tree for each bootstrap of subjects (section 3.1 and Algorithm 2)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np

from mien.errors import InputError
from mien.expression import Classifier, Forest
from mien_trainer.forest.bootstraps import MAX_BAG_UNITS, Population, sample_bags
from mien_trainer.forest.config import TrainingConfig
from mien_trainer.forest.growing import Template, TreeGrower
from mien_trainer.forest.leaf_fitting import refit_leaves
from mien_trainer.forest.training_set import TrainingSet
from mien_trainer.parallel import Workers

_TREES_PER_JOB = 50


@dataclass(frozen=True, eq=False)
class ForestPlan:
    """One forest with every random choice fixed, so that any worker grows the same trees."""

    population: Population
    templates: Sequence[Template]
    bags: np.ndarray  # trees × bag units: whether the tree trains on that unit
    seeds: np.ndarray


def train_bagged(
    training_set: TrainingSet, bag_units: np.ndarray, config: TrainingConfig, workers: Workers
) -> tuple[Classifier, list[np.ndarray]]:
    """Return the classifier, and the bags of each of its forests. `bag_units` has each frame's unit."""
    frames, rng = training_set.frames, np.random.default_rng(config.seed)
    grower = TreeGrower(
        frames.features.T.copy(),
        len(frames.label_names),
        config.threshold_count,
        config.impurity,
        config.max_depth,
    )
    plan = partial(
        plan_forest,
        grower,
        bag_units=bag_units,
        tree_count=config.static_tree_count,
        bag_fraction=config.subject_fraction,
        rng=rng,
    )
    sizes = np.bincount(frames.pool.templates, minlength=3).tolist()
    halved_counts = [-(-count // 2) for count in config.candidate_counts]
    plans = [
        plan(population, sizes, config.candidate_counts) for population in training_set.static_populations
    ]
    static_count = len(plans)
    plans += [plan(population, 2 * sizes, 2 * halved_counts) for population in training_set.pair_populations]
    forests, sampled_count = grow_forests(grower, plans, bag_units, workers), config.sampled_tree_count
    classifier = Classifier(
        frames.label_names,
        frames.rest_label,
        frames.pool,
        training_set.pose_bins,
        static=tuple(forests[:static_count]),
        static_trees=sampled_count or config.static_tree_count,
        pairwise=tuple(forests[static_count:]),
        pair_trees=sampled_count or config.static_tree_count,
    )
    if config.leaf_kind == "refined":
        classifier = refit_leaves(classifier, training_set, rng)
    return classifier, [forest_plan.bags for forest_plan in plans]


def select_out_of_bag_trees(classifier: Classifier, bags: Sequence[np.ndarray], unit: int) -> Classifier:
    """Return the trees that did not train on `unit`. Proportionally fewer are sampled, so that none repeats."""
    masks = [~forest_bags[:, unit] for forest_bags in bags]
    forests = tuple(forest.select(mask) for forest, mask in zip(classifier.forests, masks, strict=True))
    static, pairwise = forests[: len(classifier.static)], forests[len(classifier.static) :]
    if not any(static):
        raise InputError("a subject is in every tree's bag; give more subjects or more --trees")
    fraction = np.concatenate(masks).mean()
    return replace(
        classifier,
        static=static,
        pairwise=pairwise,
        static_trees=math.ceil(fraction * classifier.static_trees),
        pair_trees=math.ceil(fraction * classifier.pair_trees),
    )


def plan_forest(
    grower: TreeGrower,
    population: Population,
    template_sizes: Sequence[int],
    candidate_counts: Sequence[int],
    *,
    bag_units: np.ndarray,
    tree_count: int,
    bag_fraction: float,
    rng: np.random.Generator,
) -> ForestPlan:
    if not population.has_multiple_labels:
        return ForestPlan(population, [], np.zeros((0, MAX_BAG_UNITS), bool), np.zeros(0, int))
    present_units = np.unique(bag_units[population.frames])
    bags = np.zeros((tree_count, MAX_BAG_UNITS), bool)
    bags[:, present_units] = sample_bags(tree_count, len(present_units), bag_fraction, rng)
    examples = population.sample_examples(np.arange(len(population.frames)), rng)
    templates = grower.create_templates(template_sizes, candidate_counts, examples)
    return ForestPlan(population, templates, bags, rng.integers(2**32, size=tree_count))


def grow_forests(
    grower: TreeGrower, plans: Sequence[ForestPlan], bag_units: np.ndarray, workers: Workers
) -> list[Forest]:
    job_starts = [range(0, len(plan.seeds), _TREES_PER_JOB) for plan in plans]
    jobs = [(plan_index, start) for plan_index, starts in enumerate(job_starts) for start in starts]
    parts = iter(
        workers.map(partial(_grow_trees, grower, plans, bag_units), jobs, "growing trees", threads=True)
    )
    return [
        Forest.concatenate([Forest.create_empty(grower.label_count), *islice(parts, len(starts))])
        for starts in job_starts
    ]


def _grow_trees(
    grower: TreeGrower, plans: Sequence[ForestPlan], bag_units: np.ndarray, job: tuple[int, int]
) -> Forest:
    plan_index, start = job
    plan, trees = plans[plan_index], []
    for index in range(start, min(start + _TREES_PER_JOB, len(plan.seeds))):
        seed = int(plan.seeds[index])
        examples = plan.population.sample_bootstrap(plan.bags[index][bag_units], np.random.default_rng(seed))
        trees.append(grower.grow_tree(examples, plan.templates, seed))
    return Forest.concatenate(trees)
