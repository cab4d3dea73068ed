"""A bootstrap that takes a space's replicates together, against the same replicates one at a time."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest

import bayes_sens as bs
from bayes_sens.ranking import uncertainty
from bayes_sens.ranking.rows import Settings, Task
from bayes_sens.ranking.stack import Stack
from bayes_sens.spaces import bind
from bayes_sens.study.replicates import Replicates, one_replicate
from tests.cases import NHEFS

COUNT, DRAWS = 12, 20_000
FEW, MANY = ["age", "sex"], ["age", "education"]


@pytest.mark.parametrize(
    ("options", "space", "prior", "delta"),
    [
        ({}, bs.CovariateShift(by=["age"]), None, 0.15),
        ({"scale": "ratio"}, bs.CovariateShift(by=MANY, pool=20), bs.priors.Dirichlet(concentration=30), 1.5),
        ({}, bs.OutcomeShift(arm=1), None, 0),
        ({}, bs.OutcomeShift(arm=1, by=MANY), None, -0.05),  # too rare for plain draws
        ({}, bs.OutcomeShift(arm="both", by=MANY), None, 0),
        ({}, bs.OutcomeShift(arm=1, by=FEW, where={"race": 0}), bs.priors.Beta(concentration=20), 0.05),
        ({"outcome": "wt82_71"}, bs.OutcomeShift(arm="both", by=FEW, aggregate="sum"), None, 0),
        ({}, bs.Confounding(), None, 0.16),  # some replicates are reversed already
        ({"estimand": "att"}, bs.Confounding(by=FEW), bs.priors.TruncatedNormal(sigma=0.2), 0.1),
        ({"outcome": "wt82_71"}, bs.Confounding(by=FEW, additive=True), None, 0),
    ],
    ids=str,
)
def test_replicates_together_match_each_alone(options, space, prior, delta):
    """Each must be within four of the errors that 500 draws of its own would have."""
    study = bs.Study.from_data(bs.datasets.nhefs(), **NHEFS | options)
    task = Task.of(study, bind(study, space, delta), {"own": prior}, Settings(DRAWS, "auto", "auto", 1))
    bootstrap = uncertainty._Bootstrap(study, Replicates(study, space.margin(study), COUNT, 1))
    (own,) = task.run()
    together = bootstrap.at_once((space, task, np.array([[own.value, own.log_p_reversal, own.mcse]])))[0][
        :, 0
    ]
    assert np.isnan(together[:, 0]).sum() <= 2
    errors = 4 * np.sqrt(DRAWS / uncertainty.REPLICATE_DRAWS)
    for row, problem in zip(together, bootstrap.job(space, task, np.arange(COUNT)).replicates, strict=True):
        if not np.isnan(row[0]):
            (alone,) = Task(problem, {"own": task.priors["own"].on(problem)}, task.settings).run()
            assert row[0] == pytest.approx(alone.worst.value, abs=1e-9)
            assert abs(row[1] - alone.value) <= errors * alone.mcse
            assert row[2] == pytest.approx(alone.log_p_reversal, abs=4 / np.sqrt(uncertainty.REPLICATE_DRAWS))


@pytest.mark.parametrize(
    "space", [bs.OutcomeShift(arm=1, by=MANY, where={"race": 0}), bs.Confounding(by=MANY, pool=20)], ids=str
)
def test_a_replicate_taken_from_the_rest_is_the_space_bound_to_its_cells(nhefs, space):
    task = Task.of(nhefs, bind(nhefs, space, 0), {}, Settings(DRAWS, "auto", "auto", 1))
    replicates = Replicates(nhefs, space.margin(nhefs), COUNT, 1)
    (taken,) = uncertainty._Bootstrap(nhefs, replicates).job(space, task, [5]).replicates
    cells = one_replicate(replicates.of(task.problem.cells), 5)
    bound = space.bind(nhefs, replace(task.problem.decision, means=np.sum(cells.sums.means, axis=1)), cells)
    for name in ("assumed", "upper", "slope", "excess"):
        np.testing.assert_allclose(getattr(taken, name), getattr(bound, name))


@dataclass(frozen=True, kw_only=True, repr=False)
class OwnWeights(bs.Confounding):
    """The same space, written for one study at a time: with many, its weights would be far too small."""

    def block(self, study, strata):
        block = super().block(study, strata)
        return replace(block, weight=2 * block.weight / block.weight.sum())


def test_a_space_that_takes_one_study_at_a_time_gets_its_own_replicates(nhefs, monkeypatch):
    options = {"draws": 200, "bootstrap": 10}
    table = bs.scan(nhefs, [OwnWeights(by=["sex"])], **options)
    monkeypatch.setattr(Stack, "of", lambda *_: None)
    expected = bs.scan(nhefs, [bs.Confounding(by=["sex"])], **options)
    columns = ["worst_case_low", "worst_case_high", "bsv_low", "bsv_high"]
    pd.testing.assert_frame_equal(table[columns], expected[columns])
