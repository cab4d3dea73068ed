import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.linalg import block_diag, fractional_matrix_power

import bayes_sens as bs
from tests.study.tables import confounded, fit


def by_arm(data, covariates):
    """Return the design of a regression in each arm, and the contrast that is the ATE."""
    x = np.column_stack([np.ones(len(data)), data[covariates]])
    t = data.t.to_numpy()[:, None]
    return np.hstack([x * (1 - t), x * t]), np.r_[-x.mean(axis=0), x.mean(axis=0)]


def bell_mccaffrey(design, contrast, cluster):
    """Return the clusters' CR2 loadings on the outcomes, and the degrees of freedom. Rows are in order of cluster."""
    inverse = np.linalg.pinv(design)
    rest, members = np.eye(len(design)) - design @ inverse, (cluster[:, None] == np.unique(cluster)).T
    blocks = [fractional_matrix_power(rest[np.ix_(rows, rows)], -0.5).real for rows in members]
    loadings = members * (contrast @ inverse @ block_diag(*blocks)) @ rest
    values = np.linalg.eigvalsh(loadings @ loadings.T)
    return loadings, values.sum() ** 2 / (values @ values)


def test_two_means_get_welchs_error():
    data = confounded(3, 40)
    study, arms = fit(data, []), data.groupby("t").y
    assert study.standard_error == pytest.approx(np.sqrt((arms.var() / arms.size()).sum()))
    welch = stats.ttest_ind(arms.get_group(1), arms.get_group(0), equal_var=False)
    np.testing.assert_allclose(
        study.interval(), welch.confidence_interval(), atol=0.02 * study.standard_error
    )


@pytest.mark.parametrize("size", [1, 5])
def test_regressions_get_hc2_and_cr2_with_their_degrees_of_freedom(size):
    data = confounded(4, 40).assign(site=np.arange(40) // size)
    design, contrast = by_arm(data, ["x", "g"])
    # The arms are given one fit and one spread, which leaves only the error of the regressions.
    residual = data.y - design @ np.linalg.lstsq(design, data.y)[0]
    data["y"] = data.x + residual / np.sqrt((residual**2).groupby(data.t).transform("mean"))
    (loadings, df), influence = bell_mccaffrey(design, contrast, data.site.to_numpy()), 0
    for arm in (
        0,
        1,
    ):  # each arm's variance is divided by the root of what it shows of errors shared in clusters
        own = (data.t == arm).to_numpy()
        shared = pd.get_dummies(data.site).to_numpy() * own[:, None]
        shown = np.sum((loadings @ shared) ** 2) / np.sum((contrast @ np.linalg.pinv(design) @ shared) ** 2)
        influence += loadings @ (own * data.y) / min(shown / 0.9, 1) ** 0.25
    study = fit(data, terms="main", cluster="site" if size > 1 else None)
    assert study.standard_error == pytest.approx(np.sqrt(influence @ influence), rel=1e-6)
    assert study.uncertainty.df == pytest.approx(min(df, 40 // size - 1), rel=1e-6)
    assert study.interval(0.9)[1] == pytest.approx(
        stats.t.ppf(0.95, study.uncertainty.df) * study.standard_error
    )


@pytest.mark.parametrize("estimand", ["ate", "att"])
@pytest.mark.parametrize("estimator", ["imputation", "ipw", "hajek", "aipw"])
@pytest.mark.parametrize("kind", ["numbers", "binary", "missing"])
def test_standard_error_matches_finite_differences_of_the_whole_fit(estimator, estimand, kind):
    """In a survey design the corrections for leverage vanish as rows are added, however few the units."""
    data = confounded(2, 4000).assign(site=np.arange(4000) % 6, w=np.linspace(0.5, 1.5, 4000), stratum=0)
    data["y"] += data.site * data.t * data.x / 5
    data["y"] = {"numbers": data.y, "binary": data.y > 10.5, "missing": data.y.mask(data.x % 0.7 < 0.2)}[kind]
    options = {
        "estimator": estimator,
        "estimand": estimand,
        "terms": "main",
        "weights": "w",
        "missing": "model",
    }
    study, step = fit(data, **options, cluster="site", survey_strata="stratum"), 1e-4
    nudged = [fit(data.assign(w=data.w * (1 + step * (data.site == site))), **options) for site in range(6)]
    influence = (np.array([other.estimate for other in nudged]) - study.estimate) / step
    assert study.standard_error == pytest.approx(np.sqrt(influence @ influence * 6 / 5), rel=5e-3)


def test_no_events_in_a_small_arm_leave_room_for_no_effect():
    data = pd.DataFrame({"t": np.arange(2040) < 40, "y": np.arange(2040) >= 2000})
    study = fit(data, [])
    assert study.interval()[0] < study.estimate == pytest.approx(-0.02)
    exact = stats.binomtest(0, 40).proportion_ci().high
    assert study.arms.loc["treated"].tolist() == pytest.approx([0, 0, exact], rel=0.25)
    assert bs.e_value(study).limit == 1


def test_an_interval_for_a_difference_of_risks_ends_at_1():
    study = fit(pd.DataFrame({"t": [0, 0, 0, 1, 1, 1], "y": [0, 0, 1, 0, 1, 1]}), [])
    assert study.estimate + 2 * study.standard_error > 1 == study.interval()[1] == study.strata().high["all"]


def test_equal_clusters_treated_whole_get_the_t_test_of_their_means():
    rng, site = np.random.default_rng(0), np.repeat(np.arange(4), 30)
    data = pd.DataFrame({"site": site, "t": site % 2, "y": rng.normal(size=4)[site] + rng.normal(size=120)})
    study, means = fit(data, [], cluster="site"), data.groupby("site").y.mean()
    test = stats.ttest_ind(means[1::2], means[::2])
    assert study.estimate / study.standard_error == pytest.approx(test.statistic)
    assert 1 <= study.uncertainty.df <= test.df + 1e-9


def test_clusters_that_are_also_a_covariate_get_the_t_test_of_their_own_effects():
    data = confounded(7, 240).assign(site=np.arange(240) % 6)
    effects = data.groupby(["site", "t"]).y.mean().unstack().diff(axis=1)[1]
    expected = stats.ttest_1samp(effects, 0).confidence_interval()
    np.testing.assert_allclose(fit(data, ["site"], cluster="site").interval(), expected)
    with pytest.raises(ValueError, match="tell an arm's clusters apart"):
        fit(data.assign(t=data.site % 2), ["site"], cluster="site").interval()


def test_an_arm_of_one_cluster_has_an_estimate_and_no_interval():
    data = confounded(5, 200)
    study = fit(data.assign(site=np.where(data.t, 0, 1 + data.index % 5)), cluster="site")
    assert np.isnan(study.standard_error)
    assert "single cluster" in " ".join(repr(study).split())
    with pytest.raises(ValueError, match="treated arm is a single cluster"):
        study.interval()


def test_a_ratios_interval_is_katzs_on_the_log_scale():
    data = pd.DataFrame({"t": [0, 0, 1, 1], "y": [0, 1, 0, 1], "n": [1600, 400, 700, 300]})
    study = fit(data, [], weights="n", weight_type="counts", scale="ratio")
    katz = stats.contingency.relative_risk(300, 1000, 400, 2000).confidence_interval()
    assert study.estimate == pytest.approx(1.5)
    np.testing.assert_allclose(study.interval(), katz, rtol=1e-3)
    np.testing.assert_allclose(study.strata()[["low", "high"]].iloc[0], katz, rtol=1e-3)


def test_a_stratums_interval_is_that_of_its_own_rows():
    data = confounded(6)
    table = fit(data, ["g"]).strata(["g"])
    for g in (0, 1):
        np.testing.assert_allclose(
            table.iloc[g][["low", "high"]], fit(data[data.g == g], []).interval(), 1e-3
        )
