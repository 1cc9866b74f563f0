import argparse
import os
from functools import partial

import numpy as np
import pytest

from mien.errors import InputError
from mien_trainer.parallel import Workers, add_worker_arguments, create_workers

MATRIX = np.random.default_rng(0).normal(size=(400, 400))
SEEDS = [5, 3, 5, 8, 1, 0]


def project_random_vector(matrix, seed):
    return matrix @ np.random.default_rng(seed).normal(size=len(matrix))


EXPECTED = [project_random_vector(MATRIX, seed) for seed in SEEDS]


def square_and_log(log, number):
    if number == 3 and log.with_name("interrupt").exists():
        raise KeyboardInterrupt
    with log.open("a") as file:
        file.write(str(number))
    return number**2


@pytest.mark.parametrize(("jobs", "threads"), [(1, False), (2, True), (2, False)])
def test_results_come_in_order(jobs, threads):
    results = Workers(jobs).map(partial(np.dot, MATRIX), MATRIX[:6], "test", threads)
    np.testing.assert_array_equal(results, [MATRIX @ row for row in MATRIX[:6]])


def test_a_cluster_gives_the_same_results(tmp_path):
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        workers = Workers(dask=cluster.scheduler_address, cache=tmp_path)
        results = workers.map(partial(np.dot, MATRIX), MATRIX[:6], "test")
        [pid] = Workers(dask=cluster.scheduler_address).map(lambda _: os.getpid(), [0], "test")
    np.testing.assert_array_equal(results, [MATRIX @ row for row in MATRIX[:6]])
    assert pid != os.getpid()


def test_an_interrupted_run_resumes(tmp_path):
    workers, job = Workers(1, cache=tmp_path / "cache"), partial(square_and_log, tmp_path / "log")
    (tmp_path / "interrupt").touch()
    with pytest.raises(KeyboardInterrupt):
        workers.map(job, range(5), "test")
    (tmp_path / "interrupt").unlink()
    assert workers.map(job, range(5), "test") == [0, 1, 4, 9, 16]
    assert (tmp_path / "log").read_text() == "01234"


def test_the_cache_is_keyed_by_content(tmp_path):
    workers = Workers(1, cache=tmp_path)
    for scale in (1, 2, 1):
        results = workers.map(partial(project_random_vector, scale * MATRIX), SEEDS, "test")
        np.testing.assert_array_equal(results, scale * np.array(EXPECTED))
    assert len(list(tmp_path.glob("*/*"))) == 2 * len(set(SEEDS))


def test_worker_options_are_parsed_and_checked(tmp_path):
    parser = argparse.ArgumentParser()
    add_worker_arguments(parser)
    assert create_workers(parser.parse_args(["--jobs", "3"]), tmp_path) == Workers(3, None, tmp_path)
    with pytest.raises(InputError, match="--jobs"):
        create_workers(parser.parse_args(["--jobs", "0"]))
