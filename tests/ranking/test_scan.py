import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayes_sens as bs
from bayes_sens.priors.builtin import BuiltIn
from tests.cases import CASES, NHEFS, X, table_study

ROLES = {"treatment": "t", "outcome": "y", "covariates": X}
SPACES = [
    *bs.CovariateShift.subsets(X, sizes=[1]),
    bs.OutcomeShift(arm=1, by=["x2"]),
    bs.Confounding(by=["x1"]),
]


@pytest.fixture(scope="module")
def rows():
    return bs.datasets.simulation(5000, random_seed=4)


def test_rows_come_in_order_ranked_within_each_prior(simulation):
    cases = [CASES[i] for i in (0, 1, 2, 3, 4, 5)]
    priors = {"flat": cases[0].prior, "tight": cases[1].prior}
    table = bs.scan(simulation, [case.space for case in cases[::2]], priors)
    assert list(table.prior) == ["flat", "tight"] * 3
    assert list(table["rank"]) == [2, 2, 3, 3, 1, 1]
    for case, row in zip(cases, table.itertuples(), strict=True):
        assert row.space == repr(case.space)
        assert row.worst_case == pytest.approx(case.worst_case, abs=1e-7)
        assert abs(row.bsv - case.bsv) < 4 * np.hypot(row.mcse, case.bsv_se)
        assert "goes from" in row.tipping_point


def test_the_order_of_spaces_rows_and_counts_changes_nothing(rows):
    state = np.random.get_bit_generator().state["state"]["key"].copy()
    options = {"draws": 500, "bootstrap": 10}
    table = bs.scan(bs.Study.from_data(rows, **ROLES), SPACES, **options)
    counted = bs.Study.from_data(
        rows.value_counts().reset_index(), **ROLES, weights="count", weight_type="counts"
    )
    pd.testing.assert_frame_equal(
        bs.scan(counted, SPACES[::-1], **options)[::-1].reset_index(drop=True), table
    )
    np.testing.assert_array_equal(np.random.get_bit_generator().state["state"]["key"], state)


def test_a_regression_study_bootstraps_alike_in_any_row_order(nhefs):
    backwards = bs.Study.from_data(bs.datasets.nhefs()[::-1], **NHEFS)
    tables = [bs.scan(s, [bs.Confounding(by=["sex"])], draws=200, bootstrap=10) for s in (nhefs, backwards)]
    pd.testing.assert_frame_equal(*tables, rtol=1e-6)


def test_bootstrap_intervals_follow_the_estimates_own():
    """Without covariates, additive confounding costs a known function of the estimate."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"t": np.arange(4000) % 2})
    study = bs.Study.from_data(
        data.assign(y=rng.normal(0.15 * data.t)), treatment="t", outcome="y", covariates=[]
    )
    row = bs.scan(study, [bs.Confounding(additive=True)], draws=100, bootstrap=300).iloc[0]
    estimates = np.sqrt(
        -np.log([row.worst_case_high, row.worst_case_low]) * np.mean(study.rows.residual_sd**2)
    )
    quantile_error = np.sqrt(0.05 * 0.95 / 300) / stats.norm.pdf(1.645) * study.standard_error
    np.testing.assert_allclose(estimates, study.interval(0.9), atol=4 * quantile_error)


def test_a_replicate_past_delta_counts_as_reversed(nhefs):
    table = bs.scan(nhefs, [bs.Confounding()], delta=nhefs.estimate - 0.002, draws=200, bootstrap=40)
    assert table.worst_case_high[0] == 1
    assert "covers delta" in table.note[0]


def test_a_noise_ranking_is_not_a_finding_and_a_real_one_is(rows):
    def notes(data, distance):
        study = bs.Study.from_data(data, **ROLES)
        table = bs.scan(study, SPACES[:4], delta=study.estimate + distance, draws=100, bootstrap=40)
        assert table.reachable.any()
        return " ".join(table.attrs["notes"])

    rng = np.random.default_rng(0)
    constant = rows.assign(y=rng.random(len(rows)) < 0.3 + 0.2 * rows.t + 0.2 * rows.x1)
    assert "not a finding" in notes(constant, 0.002)
    assert "not a finding" not in notes(rows, 0.1)


@pytest.mark.parametrize("failing", [1, 10])
def test_failed_replicates_are_reported(rows, failing):
    study, calls = bs.Study.from_data(rows, **ROLES), iter(range(20))
    own = study.strata(["x1"]).share

    class Fragile(BuiltIn):
        def law(self, block):
            replicate = len(block.assumed) == 2 and not np.allclose(block.assumed, own, rtol=1e-12)
            if replicate and next(calls) < failing:
                raise ValueError("The prior broke.")
            return bs.priors.Dirichlet(alpha=0.4).law(block)  # too skewed to take the replicates together

    expect = (
        pytest.warns(UserWarning, match=r"1 of 20.*broke")
        if failing == 1
        else pytest.raises(ValueError, match=r"10 of 20.*broke")
    )
    with expect:
        bs.scan(
            study, SPACES[:1], {"fragile": Fragile()}, delta=study.estimate + 1e-4, draws=100, bootstrap=20
        )


def test_bad_requests_are_refused_before_any_work(simulation):
    with pytest.raises(ValueError, match=r"Confounding\(by=\['x1'\]\): A Dirichlet prior does not fit"):
        bs.scan(simulation, [SPACES[0], SPACES[-1]], {"flat": bs.priors.Dirichlet()}, draws=10**6)
    with pytest.raises(TypeError, match="map names to priors"):
        bs.scan(simulation, SPACES, bs.priors.Dirichlet())
    with pytest.raises(ValueError, match="holds no people"):
        bs.scan(simulation, SPACES, bootstrap=100)


def test_curves_match_single_runs(simulation):
    near, far = CASES[4], CASES[6]
    along_delta = bs.delta_curve(simulation, near.space, [near.delta, far.delta])
    assert list(along_delta.log_p_reversal) == pytest.approx([near.log_p_reversal, far.log_p_reversal])
    for family in (bs.priors.Dirichlet, lambda k: bs.priors.Dirichlet(concentration=k)):
        along_scale = bs.prior_curve(simulation, near.space, family, [4, 400])
        assert along_scale.log_p_reversal[400] == pytest.approx(CASES[5].log_p_reversal)


@pytest.mark.parametrize("delta", [-0.15, 0.05])
def test_value_of_information_matches_integration(delta):
    """Two uniform risks: given one, the chance of a reversal is a clipped line."""
    q, study = np.array([0.7, 0.3]), table_study([0.7, 0.3], 0.5, 0.6)
    table = bs.value_of_information(study, bs.OutcomeShift(arm=1, by=["x"]), delta=delta).loc["mu"]
    known = np.linspace(0, 1, 100_001)
    for own in (0, 1):
        p = np.clip((delta + 0.5 - q[own] * known) / q[1 - own], 0, 1)
        expected = min(p.mean(), 1 - p.mean()) - np.minimum(p, 1 - p).mean()
        assert abs(table.reduction[f"x={own}"] - expected) <= 4 * table.mcse[f"x={own}"] + 1e-5
    assert list(table.index) == ["x=0", "x=1"]


def test_sparse_cells_do_not_narrow_the_intervals():
    """Two people in each arm of two cells, each 1 from their mean: the exact law is 8 + t with 4 degrees of freedom."""
    data = pd.DataFrame({"x": np.repeat([0, 1], 4), "t": [0, 0, 1, 1] * 2})
    study = bs.Study.from_data(
        data.assign(y=8 * data.t + [-1, 1] * 4), treatment="t", outcome="y", covariates=["x"]
    )
    row = bs.scan(study, [bs.OutcomeShift(arm=1)], draws=10, bootstrap=1000).iloc[0]
    estimates = np.sqrt(-2 * np.log([row.worst_case_high, row.worst_case_low])) * study.rows.residual_sd[1]
    exact = stats.t(4, 8).interval(0.9)
    quantile_error = np.sqrt(0.05 * 0.95 / 1000) / stats.t(4, 8).pdf(exact[0])
    np.testing.assert_allclose(estimates, exact, atol=3 * quantile_error)


def logistic_normal(context):
    import pymc as pm

    return pm.math.invlogit(pm.Normal("z", 0, 1, dims=context.dims))


@pytest.mark.parametrize(
    ("space", "prior"),
    [
        (bs.CovariateShift(by=["age", "education"]), None),
        (bs.Confounding(by=["sex"]), None),
        (bs.Confounding(by=["sex"]), bs.priors.LogNormal(sigma=0.3)),
        (bs.OutcomeShift(arm=1, by=["sex"]), logistic_normal),
        (bs.Joint([bs.Confounding(), bs.CovariateShift(by=["sex"])]), None),
    ],
    ids=["shares", "ratios", "lognormal", "custom", "joint"],
)
def test_a_question_and_a_seed_give_one_answer_wherever_they_are_asked(nhefs, space, prior):
    options = {"draws": 400, "random_seed": 7}
    alone = bs.bsv(nhefs, space, prior, delta=0.13, **options)
    scanned = bs.scan(nhefs, [space, space], {"other": None, "own": prior}, delta=0.13, **options).iloc[-1]
    along = bs.delta_curve(nhefs, space, [0.12, 0.13], prior, **options).loc[0.13]
    expected = [alone.worst.value, alone.value, alone.mcse, alone.log_p_reversal, alone.p_wrong]
    assert 0 < alone.value < 1
    for row in (scanned, along):
        assert list(row[["worst_case", "bsv", "mcse", "log_p_reversal", "p_wrong"]]) == expected
