import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import make_dataclass, replace

import pytest

import mien
from mien.landmarks import Aligner
from mien_export.provenance import (
    COMPONENT_NAMES,
    UNRECORDED,
    copy_components,
    get_training_data,
    set_components,
)
from mien_trainer.bundled.__main__ import main
from mien_trainer.bundled.recipe import DATASET_NAMES, STAGES, assemble_model
from mien_trainer.stages import Stage, StageRunner


@pytest.fixture
def build_log():
    return []


@pytest.fixture
def runner(tmp_path, build_log):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/input.txt").write_text("abc")
    (tmp_path / "data/unused.txt").write_text("xyz")

    def read_text(context):
        build_log.append("text")
        return "".join(path.read_text() for path in context.data_directory.iterdir())

    def count_characters(_, text):
        build_log.append("length")
        return len(text)

    stages = (
        Stage("text", read_text, str, data_patterns=("in*.txt",)),
        Stage(
            "length", count_characters, int, upstream=("text",), settings=make_dataclass("Old", ["rate"])(1)
        ),
    )
    return StageRunner(stages, tmp_path / "data", tmp_path / "cache")


def run_all_stages(runner, **last_stage_changes):
    runner = replace(runner, stages=(runner.stages[0], replace(runner.stages[1], **last_stage_changes)))
    runner.run_stages(runner.resolve_dependencies(["length"]))
    return runner.load_result("length")


def test_a_stage_sees_only_its_declared_files(runner):
    assert run_all_stages(runner) == 3


def test_changed_data_rebuilds_the_stage_and_its_dependants(runner, build_log):
    run_all_stages(runner)
    (runner.data_directory / "input.txt").write_text("abcde")
    assert run_all_stages(runner) == 5
    assert build_log == ["text", "length"] * 2


@pytest.mark.parametrize("changes", [{"settings": (2,)}, {"version": 2}])
def test_changed_settings_rebuild_only_that_stage(runner, build_log, changes):
    run_all_stages(runner)
    run_all_stages(runner, **changes)
    assert build_log == ["text", "length", "length"]


def test_another_seed_rebuilds_every_stage(runner, build_log):
    run_all_stages(runner)
    run_all_stages(replace(runner, seed=1))
    assert build_log == ["text", "length"] * 2


def test_renames_timestamps_and_unused_files_keep_the_cache(runner, build_log):
    run_all_stages(runner)
    (runner.data_directory / "input.txt").write_text("abc")
    (runner.data_directory / "unused.txt").write_text("changed")
    assert run_all_stages(runner, build=None, settings=make_dataclass("New", ["learning_rate"])(1)) == 3
    assert build_log == ["text", "length"]


def test_missing_data_is_an_error_even_when_results_are_cached(runner):
    run_all_stages(runner)
    (runner.data_directory / "input.txt").unlink()
    with pytest.raises(mien.InputError, match=r"stage 'text' needs .*in\*\.txt"):
        run_all_stages(runner)


def test_a_single_stage_needs_its_upstream_results(runner):
    with pytest.raises(mien.InputError, match="--until text"):
        runner.run_stages(["length"])


def test_concurrent_runs_divide_the_stages(runner, build_log):
    both_started = threading.Barrier(2, timeout=60)

    def build_together(_):
        build_log.append(both_started.wait())

    runner = replace(runner, stages=[Stage(name, build_together, object) for name in "ab"])
    with ThreadPoolExecutor(2) as executor:
        list(executor.map(runner.run_stages, [["a", "b"]] * 2))
    assert sorted(build_log) == [0, 1]


def test_the_command_rejects_a_missing_data_directory(tmp_path):
    with pytest.raises(SystemExit, match="nowhere does not exist"):
        main(
            [
                str(tmp_path / "nowhere"),
                "--cache",
                str(tmp_path / "cache"),
                "--out",
                str(tmp_path / "model.mien"),
            ]
        )
    assert not list(tmp_path.iterdir())


def test_the_recipe_is_ordered_and_names_every_data_set():
    for index, stage in enumerate(STAGES):
        assert set(stage.upstream) <= {earlier.name for earlier in STAGES[:index]}
        assert set(stage.data_patterns) <= set(DATASET_NAMES)


def test_a_component_records_the_data_of_its_intermediate_stages(runner):
    aligner_stage = Stage(
        "aligner", lambda *_: mien.load().aligner, Aligner, ("unused.txt",), upstream=("length",)
    )
    runner = replace(runner, stages=(*runner.stages, aligner_stage))
    runner.run_stages(runner.resolve_dependencies(["aligner"]))
    assert get_training_data(assemble_model(runner)) == {"aligner": "unused.txt; in*.txt"}


def test_copied_components_carry_their_training_data():
    bundled = mien.load()
    source = set_components(mien.Model(verifier=bundled.verifier), "source data", detector=bundled.detector)
    model = set_components(mien.Model(), "own data", aligner=bundled.aligner, verifier=bundled.verifier)
    assert get_training_data(copy_components(model, source, "detector", "verifier")) == {
        "detector": "source data",
        "verifier": UNRECORDED,
        "aligner": "own data",
    }
    assert copy_components(model, mien.Model(), *COMPONENT_NAMES).provenance == {}
