import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pandas as pd
import pytest

import bayes_sens as bs
from bayes_sens.ranking import uncertainty
from tests.cases import X

ROLES = {"treatment": "t", "outcome": "y", "covariates": X}
SPACES = [
    *bs.CovariateShift.subsets(X, sizes=[1]),
    bs.OutcomeShift(arm=1, by=["x2"]),
    bs.Confounding(by=["x1"]),
]


@pytest.fixture(scope="module")
def rows():
    return bs.datasets.simulation(5000, random_seed=4)


@pytest.fixture(params=["threads", "processes", "dask", "default"])
def executor(request, monkeypatch):
    if request.param == "dask":
        from dask.distributed import Client

        with Client(n_workers=2, threads_per_worker=1, processes=False, dashboard_address=None) as client:
            yield client.get_executor()
    elif request.param == "default":
        monkeypatch.setattr(uncertainty, "PROCESS_WORK", 0)
        yield None
    else:
        spawn = multiprocessing.get_context("spawn")
        with ThreadPoolExecutor(3) if request.param == "threads" else ProcessPoolExecutor(2, spawn) as pool:
            yield pool


def test_every_executor_gives_identical_numbers(rows, executor, monkeypatch):
    study = bs.Study.from_data(rows, **ROLES)
    parallel = bs.scan(study, SPACES, draws=300, bootstrap=10, executor=executor)
    monkeypatch.undo()
    pd.testing.assert_frame_equal(parallel, bs.scan(study, SPACES, draws=300, bootstrap=10), check_exact=True)


@pytest.mark.skipif(sys.platform != "linux", reason="sends itself a signal")
def test_ctrl_c_stops_a_scan_and_its_workers():
    code = """
import multiprocessing, os, signal, threading, time, bayes_sens as bs
study = bs.Study.from_data(bs.datasets.simulation(), treatment="t", outcome="y", covariates=["x1", "x2"])
def interrupt():
    while not multiprocessing.active_children():
        time.sleep(0.05)
    time.sleep(1)
    os.kill(os.getpid(), signal.SIGINT)
threading.Thread(target=interrupt, daemon=True).start()
try:
    bs.scan(study, bs.Confounding.subsets(["x1", "x2"]) * 100, draws=100, bootstrap=100_000)
except KeyboardInterrupt:
    print(len(multiprocessing.active_children()))
"""
    run = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, timeout=120, check=True
    )
    assert run.stdout.strip() == "0"
