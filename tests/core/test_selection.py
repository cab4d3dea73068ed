"""The terms that the data demand, in tables where the treatment has no effect."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from bayes_sens.core.columns import Covariate
from bayes_sens.core.selection import Response
from bayes_sens.core.terms import Design, Factor
from tests.study.tables import fit, near


def confounded_by(function, size=4000):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.integers(0, 2, (size, 3)), columns=list("abc"))
    data = data.assign(
        x=rng.normal(size=size), income=rng.lognormal(size=size), site=rng.integers(1, 13, size)
    )
    f = 1.0 * function(data)
    f = (f - f.mean()) / f.std()
    return data.assign(t=rng.random(size) < 0.15 + 0.7 * expit(1.5 * f), y=f + rng.normal(size=size))


def added(study):
    return study.rows.fitted.design.in_words()


ALL = ["a", "b", "c", "x", "income", "site"]


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda d: d.a * d.b, {"a", "by", "b"}),
        (lambda d: (d.a + d.b + d.c) % 2, {"a", "b", "c", "by"}),
        (lambda d: d.x**2, {"the", "square", "of", "x"}),
        (lambda d: np.sin(2.5 * d.x), {"a", "spline", "of", "x"}),
        (lambda d: np.log(d.income), {"of", "income"}),
        (lambda d: d.x > 0.5, {"x", "above"}),
        (lambda d: d.site % 2, {"the", "levels", "of", "site"}),
        (lambda d: d.x * (2 * d.a - 1), {"a", "by", "x"}),
    ],
)
def test_a_term_that_confounds_is_found_and_named(function, words):
    data = confounded_by(function)
    study = fit(data, ALL)
    assert near(study, 0)
    assert not near(fit(data, ALL, terms="main"), 0)
    assert set(added(study)[0].split()) >= words
    assert added(study)[0] in " ".join(repr(study).split())


def test_a_noise_column_or_one_more_row_hardly_moves_the_estimate():
    data = confounded_by(lambda d: d.a * d.b)
    cells = fit(data, ["a", "b"])
    for other in (fit(data, ["a", "b", "x"]), fit(pd.concat([data, data[:1].assign(a=2)]), ["a", "b"])):
        assert abs(other.estimate - cells.estimate) < cells.standard_error / 4


@pytest.mark.parametrize("rows", [1, 40])
def test_a_level_that_one_arm_lacks_takes_no_part_in_its_products(rows):
    data = confounded_by(lambda d: d.a * d.b * d.c)
    cells, extra = fit(data, "abc"), data[data.t][:rows].assign(a=2)
    assert abs(fit(pd.concat([data, extra]), "abc").estimate - cells.estimate) < cells.standard_error / 2


def test_a_curve_that_one_wild_value_demands_is_not_extrapolated_to_it():
    data = confounded_by(lambda d: d.x, 1000)
    clean, wild = fit(data, "x"), fit(data.assign(x=data.x.mask(data.index == 0, 100)), "x")
    assert added(wild)
    assert abs(wild.estimate - clean.estimate) < 2 * clean.standard_error
    assert wild.standard_error < 2.5 * clean.standard_error


def test_forms_that_repeat_each_other_do_no_harm():
    data = confounded_by(lambda d: d.site % 2).assign(y=lambda d: d.y > 0)
    site, one = Covariate("site", values=1.0 * data.site.to_numpy() ** 3), np.ones(len(data))
    design = Design({"site": site}, one)
    for form in [*design.forms(), *design.spline("site", 11)]:
        design = design.with_term((form,))
    model = Response(one > 0, 1.0 * data.y.to_numpy(), True, one, one).fit(design)
    assert len(model.regression.coefficients) == 12
    np.testing.assert_allclose(model.values, data.groupby("site").y.transform("mean"), atol=1e-6)


def test_a_constant_effect_is_the_same_in_each_stratum():
    data = confounded_by(lambda d: d.a * d.b)
    strata = fit(data.assign(y=data.y + 0.5 * data.t), ["a", "b", "x"]).strata(["b"], level=0.9999)
    assert (strata.low < 0.5).all()
    assert (strata.high > 0.5).all()


def test_whole_numbers_read_as_amounts_are_named():
    study = fit(confounded_by(lambda d: d.site), ["site", "x"])
    assert "amounts, not as categories: site." in " ".join(repr(study).split())


def test_the_order_and_units_of_columns_change_no_estimate():
    data = confounded_by(lambda d: d.x**2 + d.a * d.b)
    other = data.assign(x=1e4 * data.x - 7, a=1 - data.a, y=3 * data.y + 100)[::-1]
    assert fit(other, ALL[::-1]).estimate == pytest.approx(3 * fit(data, ALL).estimate, rel=1e-6)


def test_merging_like_rows_changes_nothing(monkeypatch):
    data = confounded_by(lambda d: d.site % 2 + d.a * d.b)
    apart = fit(data, ["a", "b", "site"])
    monkeypatch.setattr("bayes_sens.study.sample.MERGED_FROM", 0)
    merged = fit(data, ["a", "b", "site"])
    assert len(merged.rows.sample) == 96 < len(apart.rows.sample)
    np.testing.assert_allclose(merged.interval(), apart.interval(), rtol=1e-6)


def test_only_clusters_vouch_for_a_term_of_their_own_covariates():
    rng = np.random.default_rng(0)
    sites = pd.DataFrame(rng.integers(0, 2, (24, 4)), columns=list("abcd"))
    data = (
        sites.assign(t=sites.index % 2, y=rng.normal(size=24)).loc[np.repeat(sites.index, 50)].reset_index()
    )
    data["y"] += rng.normal(size=len(data))
    assert added(fit(data, "abcd", extrapolate=True))
    assert not added(fit(data, "abcd", cluster="index"))


def test_the_score_test_is_wooldridges_robust_one():
    rng = np.random.default_rng(0)
    x, one = rng.normal(size=300), np.ones(300)
    y, new = x + 0.2 * x**2 + np.abs(x) * rng.normal(size=300), np.column_stack([x**2, x**3])
    model = Response(one > 0, y, False, one, one).fit(Design({"x": Covariate("x", values=x)}, one))
    rest = [column - np.polyval(np.polyfit(x, column, 1), x) for column in (y, *new.T)]
    expected = 300 - np.linalg.lstsq(np.transpose(rest[1:]) * rest[0][:, None], one)[1][0]
    terms = [(Factor(("x",), columns),) for columns in (x[:, None], new)]
    np.testing.assert_allclose(model.tests(terms, None), [[0, 0], [expected, 2]])


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("estimator", ["imputation", "aipw"])
def test_leaving_out_a_covariate_equals_a_fit_without_it_and_its_terms(binary, estimator):
    data = confounded_by(lambda d: d.a * d.x + d.b, 2000)
    data["y"] = data.y > 0 if binary else data.y
    study = fit(data, ["a", "b", "x"], estimator=estimator)
    assert [set(term.split()) for term in added(study)] == [{"a", "by", "x"}]
    for name, rest in (("x", ["a", "b"]), ("a", ["b", "x"]), ("b", ["a", "x", "ax"])):
        terms = "auto" if name == "x" else "main"  # categories alone get cell means
        refit = fit(data.assign(ax=data.a * data.x), rest, estimator=estimator, terms=terms)
        np.testing.assert_allclose(study.totals_without([name]).sum(axis=1), refit.means, atol=1e-8)


def test_the_summary_names_only_terms_that_the_estimate_uses():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(2000, 3)), columns=list("abc"))
    data["t"] = rng.random(2000) < 1 / (1 + np.exp(-0.5 * data.a * data.b))
    data["y"] = data.groupby("t").cumcount() < 8  # too few events for another term
    plain, main, doubly = (
        fit(data, "abc", **options) for options in ({}, {"terms": "main"}, {"estimator": "aipw"})
    )
    assert plain.estimate == main.estimate
    assert "a by b" not in " ".join(str(plain).split())
    assert "a by b" in " ".join(str(doubly).split())
