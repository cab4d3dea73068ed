from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from bayes_sens import datasets

REFERENCE = Path(__file__).parents[1] / "reference"


def test_nhefs_keeps_unweighed_people_missing():
    data = datasets.nhefs()
    weighed = data.dropna(subset="wt82_71")
    assert (len(data), len(weighed), weighed["qsmk"].sum()) == (1629, 1566, 403)
    assert data["gained_5kg"].isna().equals(data["wt82_71"].isna())
    assert weighed["gained_5kg"].eq(weighed["wt82"] - weighed["wt71"] > 5).all()
    # Hernán and Robins, chapter 12: quitters gained 4.5 kg and the others 2.0 kg.
    assert weighed.groupby("qsmk")["wt82_71"].mean().round(1).tolist() == [2.0, 4.5]


def test_nhefs_codes_are_integers():
    codes = datasets.nhefs()[["qsmk", "sex", "race", "education", "exercise", "active", "income"]]
    assert all(map(pd.api.types.is_integer_dtype, codes.dtypes))
    assert sorted(codes["education"].unique()) == [1, 2, 3, 4, 5]


def test_nsw_and_cps_give_the_published_contrasts():
    nsw, cps = datasets.nsw(), datasets.cps()
    assert nsw.dtypes.equals(cps.dtypes)
    assert (len(nsw), nsw["treat"].sum(), len(cps), cps["treat"].sum()) == (445, 185, 15_992, 0)
    # Dehejia and Wahba (1999): $1,794 against the randomised controls, -$8,498 against the CPS.
    control, treated = nsw.groupby("treat")["re78"].mean()
    assert (round(treated - control), round(treated - cps["re78"].mean())) == (1794, -8498)
    for data in (nsw, cps):
        assert data["employed78"].eq(data["re78"] != 0).all()


def test_card_is_whole():
    data = datasets.card()
    assert data.shape == (3010, 34)
    assert data["IQ"].count() == 2061
    np.testing.assert_allclose(data["lwage"], np.log(data["wage"]), rtol=1e-6)


def test_diabetes_counts_hold_each_patient_once():
    data = datasets.diabetes_counts()
    assert data["patients"].sum() == 69_569
    assert not data.isna().any(axis=None)
    assert not data.drop(columns="patients").duplicated().any()


def test_simulation_table_equals_the_reference():
    expected = pd.read_csv(REFERENCE / "simulation_cells.csv")
    pd.testing.assert_frame_equal(datasets.simulation_table(), expected, rtol=1e-13, atol=0)


def simulate_step_by_step(covariates, selection, size=100_000):
    """The appendix's four steps, on people rather than cells."""
    rng = np.random.default_rng(0)
    x = rng.random((size, covariates)) < [0.4, 0.5, 0.6, 0.7, 0.6, 0.7, 0.6, 0.7][:covariates]
    t = rng.random(size) < expit(-3 * x[:, 1])
    effect = 4 + x @ [-2, -3, -1, -2, -1, -2, -1, -2][:covariates]
    y = rng.random(size) < expit(x @ [1, -1, 1, 0, 1, 0, 1, 0][:covariates] + t * effect)
    selected = rng.random(size) < expit(2 * y + t + x @ [10, 10, 5, 1, 5, 1, 5, 1][:covariates])
    people = np.column_stack([x, t, y]).astype(int)
    return people[selected] if selection else people


@pytest.mark.parametrize("selection", [True, False])
@pytest.mark.parametrize("covariates", [4, 6, 8])
def test_table_and_rows_follow_the_appendix(covariates, selection):
    table = datasets.simulation_table(covariates, selection=selection)
    rows = datasets.simulation(100_000, covariates=covariates, selection=selection)
    names = [f"x{i + 1}" for i in range(covariates)]
    assert list(rows) == [*names, "t", "y"]
    assert (len(table), len(rows)) == (2**covariates, 100_000)

    e, mu0, mu1 = table[["propensity", "mu0", "mu1"]].to_numpy().T
    features = np.column_stack([np.ones(len(table)), table[names]]) * table[["weight"]].to_numpy()
    expected = features.T @ np.column_stack([e, e * mu1, (1 - e) * mu0, (1 - e) * (1 - mu0)])
    for sample in (rows.to_numpy(), simulate_step_by_step(covariates, selection)):
        size, (t, y) = len(sample), sample[:, -2:].T
        features = np.column_stack([np.ones(size), sample[:, :-2]])
        observed = features.T @ np.column_stack([t, t * y, (1 - t) * y, (1 - t) * (1 - y)]) / size
        assert (abs(observed - expected) < 4 * np.sqrt(expected * (1 - expected) / size)).all()


def test_the_seed_decides_the_rows():
    assert datasets.simulation(50).equals(datasets.simulation(50))
    assert not datasets.simulation(50).equals(datasets.simulation(50, random_seed=2))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"covariates": 5}, "4, 6 or 8"), ({"rows": 0}, "positive integer"), ({"rows": 2.5}, "not 2.5")],
)
def test_impossible_simulations_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        datasets.simulation(**options)
