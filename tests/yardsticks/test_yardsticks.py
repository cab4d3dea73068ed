import numpy as np
import pandas as pd
import pytest

import bayes_sens as bs
from bayes_sens.core.display import format_number, format_probability
from tests.cases import NHEFS, X, table_study


@pytest.mark.parametrize("delta", [0.1, 0.2])
def test_tipping_points_and_grid_agree_with_tau(nhefs, delta):
    for row in bs.eps_tipping_points(nhefs, delta=delta).itertuples():
        assert nhefs.tau(eps0=row.eps0, eps1=row.eps1) == pytest.approx(delta)
    grid = bs.eps_grid(nhefs, delta=delta)
    assert grid.iloc[3, 30] == pytest.approx(nhefs.tau(eps0=grid.index[3], eps1=grid.columns[30]))
    assert grid.min(axis=None) < delta < grid.max(axis=None)


def test_an_impossible_tipping_point_is_marked():
    table = bs.eps_tipping_points(table_study([1], 0.5, 0.9, propensity=0.6))
    assert list(table.feasible) == [False, False, True]  # a risk above 1; a negative risk; the risk ratio
    assert np.isnan(table.eps1["eps1 alone"])


def test_a_benchmark_is_the_confounding_that_the_covariate_carries():
    table = pd.DataFrame(
        {"x": [0, 1], "weight": 1, "propensity": [0.2, 0.6], "mu0": [0.1, 0.3], "mu1": [0.4, 0.5]}
    )
    row = bs.covariate_benchmarks(bs.Study.from_estimates(table, covariates=["x"])).loc["x"]
    for arm in (0, 1):
        mu, e = table[f"mu{arm}"], table.propensity
        assert row[f"eps{arm}"] == pytest.approx(np.average(mu, weights=e) / np.average(mu, weights=1 - e))


def test_a_benchmark_takes_the_reduced_study_to_the_full_one(nhefs):
    row = bs.covariate_benchmarks(nhefs, covariates=["race"]).loc["race"]
    others = [name for name in NHEFS["covariates"] if name != "race"]
    reduced = bs.Study.from_data(bs.datasets.nhefs(), **NHEFS | {"covariates": others})
    assert row.estimate_without == pytest.approx(reduced.estimate)
    assert reduced.tau(eps0=row.eps0, eps1=row.eps1) == pytest.approx(nhefs.estimate)


@pytest.mark.parametrize("flip", [False, True])
def test_e_value_of_a_two_by_two_table(flip):
    counts = pd.DataFrame({"t": [1, 1, 0, 0], "y": [1, 0, 1, 0], "n": [3900, 6100, 1000, 9000]})
    study = bs.Study.from_data(
        counts,
        treatment="t",
        outcome="y",
        covariates=[],
        weights="n",
        weight_type="counts",
        treated=int(not flip),
    )
    result = bs.e_value(study)
    limit = 3.9 * np.exp(-1.96 * np.sqrt(1 / 3900 + 1 / 1000 - 2 / 10000))
    assert result.estimate == pytest.approx(3.9 + np.sqrt(3.9 * 2.9))
    assert result.limit == pytest.approx(
        limit + np.sqrt(limit * (limit - 1)), rel=2e-3
    )  # Fieller against Wald
    shifted = bs.e_value(study, delta=-0.1 if flip else 0.1).estimate
    bias = shifted**2 / (2 * shifted - 1)
    assert (0.39 - 0.1 * bias) * (0.5 + 0.5 / bias) == pytest.approx(0.1)


def test_transport_reweights_the_strata(simulation):
    target = bs.datasets.simulation_table(selection=False)
    own = bs.datasets.simulation_table()
    expected = target.weight @ (own.mu1 - own.mu0)
    moved = bs.transport(simulation, target, by=X, weights="weight")
    assert moved.estimate == pytest.approx(expected)
    assert bs.transport(simulation, moved.table.target[::-1] * 50, by=X).estimate == pytest.approx(expected)
    with pytest.raises(ValueError, match=r"25% of the target.*'x1=2'"):
        bs.transport(simulation, pd.Series({"x1=0": 3, "x1=2": 1}), by=["x1"])


def test_transport_cuts_the_target_at_the_studys_bins(nhefs):
    moved = bs.transport(nhefs, pd.DataFrame({"age": [45, 45.5, 70, 99]}), by=["age"])
    assert moved.estimate == pytest.approx(nhefs.strata(["age"]).effect @ [0.25, 0.25, 0.5])


def test_numbers_are_rounded_only_for_display():
    assert format_probability(np.log(3) - 412 * np.log(10)) == "3e-412"
    assert [format_probability(np.log(p)) for p in (0.5, 0.0123, 0.999, 9.7e-5)] == [
        "0.50",
        "0.012",
        "> 0.99",
        "1e-4",
    ]
    assert [format_number(0.123456, error) for error in (0, 0.02, 0.0003)] == ["0.123", "0.12", "0.1235"]


@pytest.mark.parametrize("outcome", ["gained_5kg", "wt82_71"])
def test_the_limits_tipping_points_put_the_interval_at_delta(outcome):
    study = bs.Study.from_data(bs.datasets.nhefs(), **NHEFS | {"outcome": outcome})
    table = bs.eps_tipping_points(study).drop(columns="feasible")
    assert table.columns[0] == ("eps0" if study.binary_outcome else "shift0")
    for first, second, first_limit, second_limit in table.to_numpy():
        assert bs.eps_grid(study, eps0=[first], eps1=[second]).iloc[0, 0] == pytest.approx(0, abs=1e-7)
        low = bs.eps_grid(study, eps0=[first_limit], eps1=[second_limit], value="low")
        assert low.iloc[0, 0] == pytest.approx(0, abs=1e-7)


def test_an_interval_under_confounding_is_that_of_two_scaled_means():
    """With no covariates, tau is m1 (f + (1 - f) / eps1) - m0 (1 - f + f eps0), for a treated share f."""
    rng, eps0, eps1 = np.random.default_rng(0), 1.8, 0.7
    t = rng.random(20_000) < 0.3
    y = rng.gamma(2, 1 + t)
    study = bs.Study.from_data(pd.DataFrame({"t": t, "y": y}), treatment="t", outcome="y", covariates=[])
    f, (m0, m1) = t.mean(), (y[~t].mean(), y[t].mean())
    variance = (
        y[t].var() / t.sum() * (f + (1 - f) / eps1) ** 2 + y[~t].var() / (~t).sum() * (1 - f + f * eps0) ** 2
    )
    variance += t.var() / len(t) * (m1 * (1 - 1 / eps1) - m0 * (eps0 - 1)) ** 2
    low, high = (
        bs.eps_grid(study, eps0=[eps0], eps1=[eps1], value=end).iloc[0, 0] for end in ("low", "high")
    )
    assert high - low == pytest.approx(2 * 1.96 * np.sqrt(variance), rel=1e-3)


def test_dummy_columns_are_benchmarked_as_their_factor(nhefs):
    data = pd.get_dummies(bs.datasets.nhefs(), columns=["education"])
    names = [name for name in data if name in NHEFS["covariates"] or name.startswith("education_")]
    dummies, whole = (
        bs.covariate_benchmarks(bs.Study.from_data(table, **NHEFS | {"covariates": own}, terms="main"))
        for table, own in ((data, names), (bs.datasets.nhefs(), NHEFS["covariates"]))
    )
    pd.testing.assert_frame_equal(dummies.sort_index(), whole.sort_index(), rtol=1e-5)


def test_the_e_value_of_a_ratio_is_that_of_its_limit():
    study = bs.Study.from_data(bs.datasets.nhefs(), **NHEFS, scale="ratio")
    result, ratios = bs.e_value(study), np.array([study.estimate, study.interval()[0]])
    np.testing.assert_allclose([result.estimate, result.limit], ratios + np.sqrt(ratios * (ratios - 1)))
