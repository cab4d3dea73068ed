"""A scan's intervals do not take noise for a difference between strata, nor a real difference for noise."""

import numpy as np
import pandas as pd

import bayes_sens as bs

RUNS = 30


def limits(effect, seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {"a": rng.integers(0, 8, 2000), "b": rng.integers(0, 4, 2000), "t": rng.integers(0, 2, 2000)}
    )
    data["y"] = rng.normal(data.t * effect(data.b))
    study = bs.Study.from_data(data, treatment="t", outcome="y", covariates=["a", "b"])
    row = bs.scan(study, [bs.CovariateShift(by=["a", "b"])], delta=0.3, draws=50, bootstrap=39).iloc[0]
    return row.worst_case_low, row.worst_case_high


def covers(effect, truth):
    share = np.mean([low <= truth <= high for low, high in (limits(effect, seed) for seed in range(RUNS))])
    return share > 0.9 - 3 * np.sqrt(0.09 / RUNS)


def test_a_constant_effect_has_a_worst_case_of_zero():
    assert covers(lambda b: 0.5, 0.0)


def test_a_real_difference_keeps_its_worst_case():
    effects = 0.5 + 0.4 * (np.arange(4) - 1.5)
    truth = min(np.exp(-tilt * (effects - 0.3)).mean() for tilt in np.linspace(0, 5, 2000))
    assert covers(lambda b: effects[b], truth)
    assert limits(lambda b: effects[b], 0)[0] > 0.5


def test_a_sure_posterior_does_not_make_chance_imbalance_a_finding():
    found = []
    for rng in map(np.random.default_rng, range(RUNS)):
        data = pd.DataFrame(rng.integers(0, 2, (400, 4)), columns=["real", "coin", "t", "y"])
        mu1 = rng.normal(0.2, 0.005, (60, 1)) * (data["real"].to_numpy() + rng.random(400))
        columns = {"treatment": "t", "outcome": "y", "covariates": ["real", "coin"]}
        study = bs.Study.from_posterior(data, **columns, mu0=0.3 + 0 * mu1, mu1=0.3 + mu1)
        table = bs.scan(study, bs.CovariateShift.subsets(["real", "coin"], sizes=1), draws=50, bootstrap=39)
        found.append(table.set_index("by")["heterogeneity_p"] <= 0.05)
    counts = pd.DataFrame(found).sum()
    assert counts["real"] == RUNS
    assert counts["coin"] <= 6  # which a rate of 5% passes once in 1,700 times
