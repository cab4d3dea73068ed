import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog

import bayes_sens as bs
from bayes_sens.core.quantiles import LinearQuantiles, quantile_regression
from tests.cases import table_study
from tests.peer_cases import KINDS, VALUES, fitted, nhefs, of_kind, people

Z = 1.959963984540054


@pytest.mark.parametrize("estimand", ["ate", "att"])
@pytest.mark.parametrize(("outcome", "tolerance"), [("gained_5kg", 1e-8), ("wt82_71", 1e-3)])
def test_it_matches_dorn_guo_and_kallus(outcome, tolerance, estimand):
    for case in VALUES["marginal"][outcome]:
        bounds = bs.lambda_bounds(nhefs(outcome, estimator="aipw", estimand=estimand), case["Lambda"])
        found = [
            bounds.lower,
            bounds.upper,
            (bounds.lower - bounds.low) / Z,
            (bounds.high - bounds.upper) / Z,
        ]
        expected = [case["dvds"][estimand][name] for name in ("lower", "upper", "se_lower", "se_upper")]
        assert found == pytest.approx(expected, rel=tolerance)
        if "plug_in" in case:
            bounds = bs.lambda_bounds(nhefs(estimand=estimand), case["Lambda"])
            assert [bounds.lower, bounds.upper] == pytest.approx(case["plug_in"][estimand], rel=tolerance)


def test_a_bound_that_crosses_three_times_tips_at_the_first():
    value = bs.lambda_value(nhefs(estimator="aipw"))
    assert value.estimate == pytest.approx(1.51419, abs=1e-5)  # and at 1.51968 and 1.52353, on a grid of 1e-5
    assert value.limit == pytest.approx(1.31259651593)
    assert bs.lambda_value(nhefs()).estimate == pytest.approx(1.56203270724)


def by_linear_program(data, outcome, arm, odds, side, estimand):
    total = 0
    for _, cell in data.groupby("g"):
        own = cell[(cell.t == arm) & cell[outcome].notna()]
        share = own.w / own.w.sum()
        extreme = (
            -side * linprog(-side * share * own[outcome], A_eq=[share], b_eq=[1], bounds=(1 / odds, odds)).fun
        )
        inside = cell.w * (cell.t if estimand == "att" else 1)
        total += inside[cell.t == arm].sum() * (share @ own[outcome]) + inside[cell.t != arm].sum() * extreme
    return total / (data.w * (data.t if estimand == "att" else 1)).sum()


@pytest.mark.parametrize("estimand", ["ate", "att"])
@pytest.mark.parametrize("outcome", ["gappy", "patchy"])
def test_on_cells_it_is_the_linear_program(outcome, estimand):
    data, options = people(300).round(), {"weights": "w", "weight_type": "sampling", "missing": "model"}
    means = [
        [by_linear_program(data, outcome, a, 2.5, s * (2 * a - 1), estimand) for a in (0, 1)] for s in (-1, 1)
    ]
    for estimator in ("imputation", "ipw", "hajek", "aipw"):
        for scale in ("difference", "ratio"):
            study = fitted(
                data, outcome, ["g"], estimator=estimator, estimand=estimand, scale=scale, **options
            )
            bounds = bs.lambda_bounds(study, 2.5)
            assert [bounds.lower, bounds.upper] == pytest.approx([study.contrast(*pair) for pair in means])


@pytest.mark.parametrize("outcome", ["y", "patchy"])
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_study_reaches_delta_at_its_value(kind, outcome):
    study = of_kind(kind, outcome, missing="model")
    none, delta = bs.lambda_bounds(study, 1), study.contrast.null
    assert (none.lower, none.upper) == pytest.approx((study.estimate,) * 2)
    if kind != "posterior" and (study.estimator != "aipw" or kind == "clusters"):
        assert (none.low, none.high) == pytest.approx(study.interval())
    value = bs.lambda_value(study)
    assert 1 < value.limit < value.estimate < 10
    for odds, end in (
        (value.estimate, "lower"),
        (value.limit, "low"),
    ):  # a weighted bound can jump past delta
        before, after = (getattr(bs.lambda_bounds(study, odds * step), end) for step in (1 - 1e-7, 1 + 1e-7))
        assert after < delta < before


def test_the_plug_in_errs_as_its_refits_do():
    data, step = people(), 1e-6
    study = fitted(data, cluster="site")
    moved = [fitted(data.assign(w=1 + step * (data.site == site)), weights="w") for site in range(40)]
    errors = []
    for odds in (1, 3):
        bounds = bs.lambda_bounds(study, odds)
        refitted = (
            np.linalg.norm([bs.lambda_bounds(each, odds).lower - bounds.lower for each in moved]) / step
        )
        errors.append((bounds.lower - bounds.low) / refitted)
    assert errors[1] == pytest.approx(errors[0], rel=1e-3)


def test_a_supplied_outcome_model_gives_the_default_ones_bounds():
    data, own = people(), fitted(outcome="amount", estimator="aipw")
    given = fitted(data.join(own.predictions), "amount", predictions={"mu0": "mu0", "mu1": "mu1"})
    assert bs.lambda_bounds(given, 2).low == pytest.approx(bs.lambda_bounds(own, 2).low)


def test_tables_of_estimates():
    bounds = bs.lambda_bounds(table_study([1.0], [0.2], [0.4]), 2)
    assert (bounds.lower, bounds.upper) == pytest.approx((0.3 - 0.3, 0.55 - 0.15))
    assert np.isnan(bounds.low)
    # The worst shape has two values, with a share of 1 / (1 + Lambda) at the far one.
    data = pd.DataFrame({"t": np.repeat([0, 1], 30), "y": np.tile([2.0, 2 + 1e-9, 5.0], 20)})
    table = pd.DataFrame(
        {"weight": [1.0], "propensity": 0.5, "mu0": 3, "mu1": 3, "sd0": 2**0.5, "sd1": 2**0.5}
    )
    tabulated = bs.Study.from_estimates(table, covariates=[], estimand="att")
    listed = fitted(data, covariates=[], estimand="att")
    assert bs.lambda_bounds(tabulated, 2).lower == pytest.approx(bs.lambda_bounds(listed, 2).lower)


@pytest.mark.parametrize("estimator", ["imputation", "aipw"])
def test_no_events_among_controls_is_not_certainty(estimator):
    data = pd.DataFrame({"t": np.repeat([0, 1], 500), "y": np.arange(1000) >= 970})
    value = bs.lambda_value(fitted(data, covariates=[], estimator=estimator, estimand="att"))
    assert value.estimate == np.inf
    assert value.limit == pytest.approx(0.06 / (3 / 500), rel=0.15)  # by the rule of three


def test_the_ends():
    study = nhefs()
    assert bs.lambda_value(study, study.estimate).estimate == 1
    assert bs.lambda_value(study, 0.15).limit == 1
    assert bs.lambda_value(study, 0.99).estimate == np.inf
    assert repr(bs.lambda_value(study, 0.99)).startswith("Lambda over 1,000")
    with pytest.raises(ValueError, match="from 1, which is no confounding"):
        bs.lambda_bounds(study, 0.5)


@pytest.mark.parametrize("level", [0.001, 0.3, 0.9])
def test_quantile_regression_is_as_good_as_a_general_solver(level):
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(2000), rng.normal(size=2000), rng.random(2000) < 0.01])
    y, weight = (rng.lognormal(x[:, 1] / 2, 1.5) * (rng.random(2000) < 0.6)).round(), rng.random(2000)
    best = -linprog(-weight * y, A_eq=x.T * weight, b_eq=np.zeros(3), bounds=(level - 1, level)).fun

    def loss(fit):
        return weight @ ((y - fit) * (level - (y < fit)))

    assert loss(x @ quantile_regression(x, y, weight, level)) == pytest.approx(best, rel=1e-7)
    assert loss(LinearQuantiles(x[:, :2], y, weight, 500)(level)) < 1.01 * loss(
        LinearQuantiles(x[:, :2], y, weight, 2000)(level)
    )
