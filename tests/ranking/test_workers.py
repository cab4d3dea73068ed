import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress

import pandas as pd
import pytest

import bayes_sens as bs
from bayes_sens.ranking import uncertainty
from bayes_sens.ranking.workers import Workers
from tests.cases import X

ROLES = {"treatment": "t", "outcome": "y", "covariates": X}
SPACES = [
    *bs.CovariateShift.subsets(X, sizes=[1]),
    bs.OutcomeShift(arm=1, by=["x2"]),
    bs.Confounding(by=["x1"]),
    bs.Joint([bs.Confounding(), bs.OutcomeShift(arm=1)]),  # its replicates go to the workers one by one
]


@pytest.fixture(scope="module")
def rows():
    return bs.datasets.simulation(5000, random_seed=4)


@pytest.fixture(params=["threads", "processes", "dask", "default"])
def executor(request, monkeypatch):
    if request.param == "dask":
        from dask.distributed import Client

        # The scheduler serves HTTP even with no dashboard, so that too is held to the loopback address.
        local = {
            "host": "127.0.0.1",
            "dashboard_address": None,
            "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        }
        with Client(n_workers=2, threads_per_worker=1, processes=True, **local) as client:
            assert len({os.getpid(), *client.run(os.getpid).values()}) == 3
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
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with SIGINT ignored
study = bs.Study.from_data(bs.datasets.simulation(), treatment="t", outcome="y", covariates=["x1", "x2"])
def interrupt():
    while not multiprocessing.active_children():
        time.sleep(0.05)
    time.sleep(1)
    os.kill(os.getpid(), signal.SIGINT)
threading.Thread(target=interrupt, daemon=True).start()
try:
    priors = {"one replicate at a time": bs.priors.LogNormal()}
    bs.scan(study, bs.Confounding.subsets(["x1", "x2"]) * 10, priors, draws=100, bootstrap=10_000)
except KeyboardInterrupt:
    print(len(multiprocessing.active_children()))
"""
    command = [sys.executable, "-c", code]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as scan:
        try:
            assert scan.communicate(timeout=60)[0].strip() == "0"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(scan.pid, signal.SIGKILL)


def test_tasks_whose_catch_warnings_overlap_leave_no_filter(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 2)
    monkeypatch.setattr("bayes_sens.ranking.workers.WARM_UP", 0)
    entered, left = [threading.Event(), threading.Event()], threading.Event()

    def task(turn):  # the second saves the filter of the first, and restores it last
        assert not turn or entered[0].wait(10)
        with warnings.catch_warnings(action="ignore"):
            entered[turn].set()
            assert (left if turn else entered[1]).wait(10)
        left.set()

    before = list(warnings.filters)
    Workers(None, progressbar=False).map(task, [0, 1], "", "threads")
    assert warnings.filters == before


def test_importing_pymc_and_arviz_in_threads_leaves_no_filter():
    code = """
import sys, warnings, bayes_sens as bs
from concurrent.futures import ThreadPoolExecutor
study = bs.Study.from_estimates(bs.datasets.simulation_table(), covariates=["x1", "x2", "x3", "x4"])
bsv, space, prior = bs.bsv, bs.Confounding(), lambda context: bs.priors.LogNormal()(context)
before = list(warnings.filters)
assert "pymc" not in sys.modules
with ThreadPoolExecutor(2) as pool:
    list(pool.map(lambda seed: bsv(study, space, prior, draws=50, random_seed=seed).idata, range(4)))
assert "pymc" in sys.modules and warnings.filters == before, warnings.filters
"""
    subprocess.run([sys.executable, "-c", code], timeout=120, check=True)
