"""The data set of `mien export --data`: one part refits the pruned leaves, and the other measures the accuracy."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from mien.errors import InputError, ModelError
from mien.expression import Classifier
from mien.files import check_outputs
from mien.model import Model
from mien_export.budget import Refit
from mien_trainer.data import Dataset, FrameTable, extract_dataset, open_dataset
from mien_trainer.evaluation.experiments import evaluate_classifier
from mien_trainer.forest.distillation import distil_classifier
from mien_trainer.parallel import Workers

MAX_REFIT_SEQUENCES = 20_000  # refitting gains nothing from more


class ExportData:
    def __init__(self, source: Model, path: str, output_path: Path) -> None:
        if source.classifier is None or source.aligner is None:
            raise ModelError("--data needs a model with an aligner and a classifier; omit it")
        dataset = open_dataset(path)
        check_outputs([output_path], dataset.iterate_paths())
        self._source, self._teacher = source, source.classifier
        self._refit_set, test_set, self._test_name = _split_dataset(dataset)
        self._test_set = test_set.select_labels(source.labels)

    def create_refit(self, model: Model) -> Refit | None:
        """`model` is the source, perhaps with other components. Vote leaves are counts, and are not refitted."""
        if self._teacher.leaf_kind != "refined":
            return None
        sequences = self._refit_set.sequences
        refit_set = replace(
            self._refit_set, sequences=sequences[:: -(-len(sequences) // MAX_REFIT_SEQUENCES)]
        )
        return lambda student: distil_classifier(
            self._teacher, self._extract_frames(refit_set, model, student), student
        )

    def format_accuracy_change(self, model: Model) -> list[str]:
        """Each model detects and aligns the faces itself, so that a change in any component is measured."""
        before, count = self._compute_accuracy(self._source)
        after, new_count = self._compute_accuracy(model)
        faces = f"{count:,} faces" if count == new_count else f"{count:,} -> {new_count:,} faces"
        change = f"{before:.1f}% -> {after:.1f}% ({after - before:+.1f} points)"
        return [f"  {'accuracy':<15}{change} on {faces} of {self._test_name}"]

    def _compute_accuracy(self, model: Model) -> tuple[float, int]:
        assert model.classifier is not None
        frames = self._extract_frames(self._test_set, model, model.classifier)
        scores = evaluate_classifier(model.classifier, frames).get_scores()
        return round(100 * scores.accuracy.value, 1), scores.count

    def _extract_frames(self, dataset: Dataset, model: Model, classifier: Classifier) -> FrameTable:
        """The source's detector and aligner substitute for any that the export omits."""
        complete_model = replace(
            model,
            detector=model.detector or self._source.detector,
            aligner=model.aligner or self._source.aligner,
        )
        if not (model.detector and model.aligner):
            complete_model = replace(complete_model, verifier=self._source.verifier)
        result = extract_dataset(dataset, complete_model, classifier.pool, Workers())
        if result.errors:
            raise InputError(f"{result.errors[0]} ({len(result.errors):,} unreadable in {dataset.name})")
        return result.frames


def _split_dataset(dataset: Dataset) -> tuple[Dataset, Dataset, str]:
    """Return the refitting set, the test set and the latter's name. No subject is in both."""
    if "train" in dataset.splits and dataset.splits & {"val", "test"}:
        test_set = dataset.select_split("val", "test")
        return dataset.select_split("train"), test_set, f"the {min(test_set.splits)} split"
    subject_ids = np.unique([s[0].subject or s[0].path for s in dataset.sequences], return_inverse=True)[1]
    if not subject_ids.max():
        raise InputError(
            f"{dataset.name} shows one person; --data needs two or more, to refit on some and test on others"
        )
    pairs = list(zip(dataset.sequences, subject_ids % 2, strict=True))
    refit_set, test_set = (
        replace(dataset, sequences=tuple(sequence for sequence, parity in pairs if parity == half))
        for half in (0, 1)
    )
    return refit_set, test_set, "half of the data"
