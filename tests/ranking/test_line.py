"""The replicates of a shift in one mean on a grid, against the same replicates searched and sampled alone."""

import numpy as np
import pandas as pd
import pytest

import bayes_sens as bs
from bayes_sens.ranking import line, uncertainty
from bayes_sens.ranking.rows import Settings, Task
from bayes_sens.spaces import bind
from bayes_sens.study.replicates import Replicates
from tests.cases import NHEFS

COUNT, DRAWS = 12, 5000


def replicates(study, name, prior, delta, count=COUNT):
    space = bs.MeanShift(of=[name])
    task = Task.of(study, bind(study, space, delta), {"own": prior}, Settings(DRAWS, "auto", "auto", 1))
    bootstrap = uncertainty._Bootstrap(study, Replicates(study, [], count, 1))
    return task, bootstrap.job(space, task, np.arange(count)).replicates


@pytest.mark.parametrize(
    ("options", "name", "prior", "delta"),
    [
        ({}, "age", None, 0.15),  # some replicates are reversed already
        ({"scale": "ratio", "estimand": "att"}, "smokeyrs", bs.priors.Normal(sigma=0.5), 1.3),
        ({"outcome": "wt82_71"}, "wt71", None, 2.5),
        ({}, "sex", None, 0.15),
    ],
    ids=str,
)
def test_replicates_on_a_grid_match_each_alone(options, name, prior, delta):
    task, problems = replicates(
        bs.Study.from_data(bs.datasets.nhefs(), **NHEFS | options), name, prior, delta
    )
    found = line.values(problems, list(task.priors.values()))[:, 0]
    assert ((found[:, 0] > 0) & (found[:, 0] < 1)).any()
    for (worst, value, log_p), problem in zip(found, problems, strict=True):
        (alone,) = Task(problem, task.priors, task.settings).run()
        assert worst == pytest.approx(alone.worst.value, abs=1e-3)
        assert abs(value - alone.value) <= 4 * alone.mcse
        assert log_p == pytest.approx(alone.log_p_reversal, abs=4 * alone.log_p_mcse + 1e-12)


def test_the_search_finds_every_reversal_that_a_sweep_does():
    """Long tails bend the margin sharply, and the nearer side may be refused."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.standard_t(3, 1500).round(1), "t": rng.integers(2, size=1500)})
    data["y"] = rng.normal(0.15 * data["t"])
    study = bs.Study.from_data(data, treatment="t", outcome="y", covariates=["x"])
    sweep = np.linspace(-8, 8, 801)[:, None]
    for problem in replicates(study, "x", None, 0, 100)[1]:
        for side in (sweep[400:], sweep[400::-1]):
            if len(past := side[problem.reverses(side)]) and not problem.refuses(past[0]):
                assert problem.divergence(problem.nearest) <= problem.divergence(past[0]) + 1e-12


def test_a_replicate_with_no_bsv_does_not_raise_the_upper_limit(nhefs, monkeypatch):
    values = np.linspace(0.1, 0.5, 20)[:, None, None] * [1, 0.5, -1]
    values[:2, :, 1:] = np.nan
    monkeypatch.setattr(uncertainty, "replicated", lambda *_: (values, [None], []))
    row = bs.scan(nhefs, [bs.Confounding()], bootstrap=20).iloc[0]
    assert row.bsv_low == 0 < row.bsv_high <= row.worst_case_high
    assert row.log_p_reversal_low == -np.inf < row.log_p_reversal_high
