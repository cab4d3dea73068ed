import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import bayes_sens as bs
from tests.cases import NHEFS, X

ROLES = {"treatment": "t", "outcome": "y", "covariates": X}


@pytest.fixture(scope="module")
def rows():
    return bs.datasets.simulation(6000, random_seed=3)


def test_importing_and_fitting_do_not_load_pymc():
    code = (
        "import sys, bayes_sens as bs; assert 'pandas' not in sys.modules;"
        "s = bs.Study.from_estimates(bs.datasets.simulation_table(), covariates=['x1']);"
        "repr(bs.bsv(s, bs.CovariateShift(by=['x1']))); assert 'pymc' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_table_of_estimates(simulation):
    assert simulation.estimate == pytest.approx(-0.0959005, abs=1e-7)
    table = bs.datasets.simulation_table()
    e = table.propensity
    by_equation_2 = table.weight @ (table.mu1 * (e + (1 - e) / 1.3) - table.mu0 * (1 - e + 0.8 * e))
    assert simulation.tau(eps0=0.8, eps1=1.3) == pytest.approx(by_equation_2)


def test_cell_means_match_a_groupby(rows):
    study = bs.Study.from_data(rows, **ROLES)
    means = rows.groupby([*X, "t"]).y.mean().unstack()
    effects = (means[1] - means[0]).reindex(pd.MultiIndex.from_frame(rows[X])).to_numpy()
    strata = study.strata(["x2"])
    assert "cell means" in repr(study)
    assert "6,000 rows" in repr(study)
    assert list(strata.index) == ["x2=0", "x2=1"]
    np.testing.assert_allclose(strata.effect, pd.Series(effects).groupby(rows.x2).mean())
    np.testing.assert_array_equal(strata[["n_control", "n_treated"]], pd.crosstab(rows.x2, rows.t))


def test_bins_close_on_the_right_and_change_no_model(nhefs):
    data = bs.datasets.nhefs().dropna(subset="gained_5kg")
    counts = pd.cut(data.age, [0, 45, 60, 200]).value_counts(sort=False, normalize=True)
    strata = nhefs.strata(["age"])
    assert list(strata.index) == ["age=(-inf, 45]", "age=(45, 60]", "age=(60, inf)"]
    np.testing.assert_allclose(strata.share, counts)
    unbinned = bs.Study.from_data(data, **NHEFS | {"bins": None})
    pd.testing.assert_frame_equal(nhefs.predictions, unbinned.predictions)
    effects = nhefs.predictions.eval("mu1 - mu0").groupby(pd.cut(data.age, [0, 45, 60, 200]), observed=True)
    np.testing.assert_allclose(strata.effect, effects.mean())
    assert nhefs.dropped == {"gained_5kg": 63}
    assert "Dropped 63" in repr(nhefs)


@pytest.mark.parametrize("dtype", [bool, float, "Int64", "boolean", "Float64", "category", object, "uint8"])
def test_every_dtype_gives_one_answer(rows, dtype):
    plain, typed = (bs.Study.from_data(data, **ROLES) for data in (rows, rows.astype(dtype)))
    space = bs.OutcomeShift(arm=1, by=["x1"], where={"x2": 1})
    assert typed.estimate == plain.estimate
    assert bs.worst_case(typed, space).value == bs.worst_case(plain, space).value


@pytest.mark.parametrize("bins", [None, {"z": 3}])
@pytest.mark.parametrize("estimator", ["imputation", "aipw"])
def test_counts_order_and_the_scale_of_weights_change_nothing(rows, bins, estimator):
    rows = rows.assign(z=np.arange(len(rows)) % 12 * 0.5 if bins else 0)
    roles = ROLES | {"covariates": [*X, "z"], "bins": bins, "estimator": estimator}
    counts = rows.value_counts().reset_index()
    plain = bs.Study.from_data(rows, **roles)
    shuffled = bs.Study.from_data(rows.sample(frac=1, random_state=0), **roles)
    counted = bs.Study.from_data(counts, **roles, weights="count", weight_type="counts")
    rescaled = bs.Study.from_data(counts.assign(w=counts["count"] / 7.3), **roles, weights="w")
    for other in (shuffled, counted, rescaled):
        pd.testing.assert_frame_equal(
            *(s.strata(["z", "x1"])[["share", "effect"]] for s in (plain, other)), rtol=1e-8
        )
    assert counted.standard_error == pytest.approx(plain.standard_error)


def test_a_categorical_keeps_its_order_and_text_is_sorted(rows):
    text = rows.x1.map({0: "low", 1: "high"})
    for column, first in ((text, "x1=high"), (pd.Categorical(text, ["low", "unused", "high"]), "x1=low")):
        strata = bs.Study.from_data(rows.assign(x1=column), **ROLES).strata(["x1"])
        assert (len(strata), strata.index[0]) == (2, first)


def test_labels_that_differ_by_case_or_spaces_are_one_level(rows):
    messy = np.where(rows.x1 == 1, np.resize(["Yes", "yes ", "YES"], len(rows)), "no")
    with pytest.warns(UserWarning, match="'YES' = 'Yes' = 'yes '"):
        study = bs.Study.from_data(rows.assign(x1=messy), **ROLES)
    assert study.estimate == pytest.approx(bs.Study.from_data(rows, **ROLES).estimate)
    assert len(bs.Study.from_data(rows.assign(x1=pd.Categorical(messy)), **ROLES).strata(["x1"])) == 4


def test_separation_is_penalised_and_said(rows):
    data = rows.assign(rare=(np.arange(len(rows)) < 40) & (rows.y == 1), z=np.sin(np.arange(len(rows))))
    assert "separated" in repr(bs.Study.from_data(data, **ROLES | {"covariates": ["rare", "z"]}))
    assert "separated" not in repr(bs.Study.from_data(data, **ROLES | {"covariates": ["x1", "z"]}))


def test_many_cells_give_the_same_strata_as_a_groupby():
    rng = np.random.default_rng(0)
    names = [f"c{i}" for i in range(40)]
    data = pd.DataFrame(rng.integers(0, 2, (6000, 42)), columns=[*names, "t", "y"])
    strata = bs.Study.from_data(data, treatment="t", outcome="y", covariates=names).strata(
        ["c39", "c0", "c17"]
    )
    np.testing.assert_array_equal(strata.n_treated, data.groupby(["c39", "c0", "c17"]).t.sum())


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"outcome": "Y "}, "No column named 'Y '. Did you mean 'y'"),
        ({"x1": lambda d: d.x1.where(d.index > 2)}, {}, "3 in 'x1'.*missing=\"drop\""),
        ({"t": lambda d: d.t + d.x1}, {}, "'t' must have two levels but has 3"),
        ({"t": lambda d: d.t.map({0: "a", 1: "b"})}, {}, "'a', 'b'.*treated="),
        ({"t": lambda d: d.t + 1}, {}, "treated="),
        ({}, {"treated": "c"}, "'t' has no level 'c'"),
        ({"t": 1}, {}, "one arm is empty"),
        ({"w": lambda d: d.t}, {"weights": "w"}, "one arm is empty"),
        ({"w": lambda d: d.t - 0.5}, {"weights": "w"}, "'w' has .* negative"),
        ({"y": lambda d: d.y.replace(1, np.inf)}, {}, "'y' has .* infinite"),
        ({"x1": lambda d: d.x1.replace(1, np.inf)}, {}, "'x1' has .* infinite"),
        ({"y": lambda d: d.y.map({0: "dead", 1: "alive"})}, {}, "'alive', 'dead'.*event="),
        ({"y": lambda d: (d.y + d.x1).map({0: "a", 1: "b", 2: "c"})}, {}, "'y' must hold numbers"),
        ({"y": lambda d: d.y + d.x1}, {"event": 1}, "two values, and 'y' has 3"),
        ({}, {"event": "dead"}, "'y' has no level 'dead'"),
        ({"y": lambda d: d.y * d.t}, {"scale": "ratio"}, "control arm's mean y is 0.*difference"),
        ({"y": lambda d: d.x1 + d.y - 3}, {"scale": "ratio"}, "both means above 0"),
        ({"y": lambda d: d.y.where(d.t == 1)}, {"missing": "model"}, "One arm has no value of 'y'"),
        ({"w": 0.5}, {"weights": "w", "weight_type": "counts"}, "whole numbers"),
        ({"s": 1}, {"cluster": "s"}, "one cluster"),
        (
            {"s": lambda d: d.index.to_series().clip(upper=1)},
            {"survey_strata": "s"},
            "'0' have one sampling unit",
        ),
        ({}, {"trim": 0.5}, "trim must be"),
        ({}, {"terms": "all"}, "terms must be one of"),
        ({}, {"scale": "odds"}, "scale must be one of"),
        ({}, {"missing": "impute"}, "missing must be one of"),
        ({"x1": lambda d: ["?", *map(str, range(1, len(d)))]}, {}, r"'x1' holds numbers but also '\?'"),
        ({}, {"bins": {"x9": 2}}, "bins= names 'x9'"),
        ({}, {"bins": {"x1": [3, 1]}}, "increasing cut points"),
        ({}, {"bins": {"x1": [5]}}, "every row in one bin"),
        ({}, {"covariates": ["x1", "t"]}, "must all differ"),
        ({}, {"estimator": "tmle"}, "estimator must be one of"),
    ],
)
def test_bad_input_is_named_and_left_untouched(rows, change, options, message):
    data = rows.assign(**change)
    before = data.copy()
    with pytest.raises(ValueError, match=message):
        bs.Study.from_data(data, **ROLES | options)
    pd.testing.assert_frame_equal(data, before)


def test_a_continuous_covariate_needs_bins(nhefs):
    with pytest.raises(ValueError, match=r"'wt71' is continuous.*bins="):
        nhefs.strata(["wt71"])


def test_a_study_owns_its_data_and_pickles():
    data = bs.datasets.nhefs().dropna(subset="gained_5kg").copy()
    study = bs.Study.from_data(data, **NHEFS)
    data.loc[:, "wt71"] = 0.0
    fresh = bs.Study.from_data(bs.datasets.nhefs(), **NHEFS)
    assert pickle.loads(pickle.dumps(study)).standard_error == fresh.standard_error


def test_whole_survey_weights_are_not_taken_for_people(rows):
    weight = np.random.default_rng(0).integers(500, 5000, len(rows))
    with pytest.raises(ValueError, match=r'weight_type="counts".*weight_type="sampling"'):
        bs.Study.from_data(rows.assign(w=weight), **ROLES, weights="w")
    whole = bs.Study.from_data(rows.assign(w=weight), **ROLES, weights="w", weight_type="sampling")
    halved = bs.Study.from_data(rows.assign(w=weight / 2), **ROLES, weights="w")
    assert whole.standard_error == pytest.approx(halved.standard_error)
    assert whole.strata().n_treated["all"] == rows.t.sum()


def test_cells_of_rates_equal_their_people_and_other_means_have_no_standard_error(rows):
    cells = rows.groupby([*X, "t"]).y.agg(y="mean", n="size").reset_index()
    counts = {"weights": "n", "weight_type": "counts"}
    rates, plain = bs.Study.from_data(cells, **ROLES, **counts), bs.Study.from_data(rows, **ROLES)
    assert (rates.estimate, rates.standard_error) == pytest.approx((plain.estimate, plain.standard_error))
    means = bs.Study.from_data(cells.assign(y=cells.y * np.pi), **ROLES, **counts)
    assert means.estimate == pytest.approx(np.pi * plain.estimate)
    assert np.isnan(means.standard_error)
    with pytest.raises(ValueError, match="holds no people"):
        means.require_uncertainty()


@pytest.mark.parametrize("dtype", ["float64", "float32", "Float32"])
def test_a_value_on_a_cut_point_falls_below_it_at_any_precision(rows, dtype):
    data = rows.assign(x1=pd.Series(np.resize([0.1, 0.2, 0.3, 0.4], len(rows)), dtype=dtype))
    assert bs.Study.from_data(data, **ROLES, bins={"x1": [0.2]}).strata(
        ["x1"]
    ).share.tolist() == pytest.approx([0.5, 0.5])


def test_any_function_of_the_rows_is_summed_by_stratum(nhefs):
    table = nhefs.strata(["sex"])
    summed = nhefs.rows.sum_by(nhefs.cells.strata(["sex"]), nhefs.rows.sample.treated)
    people = table["n_treated"].sum() + table["n_control"].sum()
    np.testing.assert_allclose(summed, table["n_treated"] / people)
