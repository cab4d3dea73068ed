import numpy as np
import pytest
import xarray as xr

import bayes_sens as bs
from tests.study.tables import ROLES, confounded

DATA = confounded(1, 200).assign(y=lambda d: 1 * (d.y > 11)).set_axis(np.arange(200)[::-1] // 2)
RNG = np.random.default_rng(0)
MU0 = RNG.uniform(0.1, 0.4, (400, 1)) + RNG.uniform(0, 0.1, 200)
MU1 = MU0 + RNG.uniform(0.1, 0.2, (400, 1)) * (1 + DATA.g.to_numpy())


def study_of(data=DATA, mu0=MU0, mu1=MU1, **options):
    return bs.Study.from_posterior(data, **ROLES, mu0=mu0, mu1=mu1, **options)


def central(draws, level=0.95):
    return np.quantile(draws, [0.5 - level / 2, 0.5 + level / 2])


@pytest.mark.parametrize("estimand", ["ate", "att"])
def test_intervals_are_the_quantiles_of_paired_draws(estimand):
    people = (DATA.t.to_numpy() == 1) | (estimand == "ate")
    mean0, mean1 = MU0[:, people].mean(axis=1), MU1[:, people].mean(axis=1)
    study, effect = study_of(estimand=estimand), mean1 - mean0
    assert (study.estimate, study.standard_error) == pytest.approx((effect.mean(), effect.std(ddof=1)))
    np.testing.assert_allclose(study.interval(0.8), central(effect, 0.8))
    np.testing.assert_allclose(study.arms.loc["control"], [mean0.mean(), *central(mean0)])
    within = (MU1 - MU0)[:, people & (DATA.g == 1)].mean(axis=1)
    np.testing.assert_allclose(study.strata(["g"]).loc["g=1", ["low", "high"]], central(within))
    ratio = study_of(estimand=estimand, scale="ratio")
    np.testing.assert_allclose(ratio.interval(), central(mean1 / mean0), rtol=1e-4)
    assert ratio.estimate == pytest.approx(np.mean(mean1 / mean0), rel=1e-9)
    assert "posterior draws" in bs.methods_paragraph(ratio, bs.adjust(ratio))


def test_data_arrays_are_read_by_their_dims_and_left_untouched():
    coords = {"chain": [0, 1], "draw": range(200), "obs": range(200)}
    mu0, mu1 = (xr.DataArray(mu.reshape(2, 200, 200).copy(), coords) for mu in (MU0, MU1))
    for other in (
        mu1.transpose("obs", "draw", "chain"),
        mu1.sel(chain=[1, 0]),
        mu1.stack(sample=["chain", "draw"]),
    ):
        assert study_of(mu0=mu0, mu1=other).interval() == pytest.approx(study_of().interval())
    np.testing.assert_array_equal(mu0.to_numpy().reshape(400, 200), MU0)


def test_dropped_and_weighted_rows_keep_their_draws():
    weight = np.linspace(0, 2, 200)
    data = DATA.assign(x=DATA.x.mask(DATA.x > 1), w=weight)
    study, kept = study_of(data, missing="drop", weights="w"), data.x.notna().to_numpy() & (weight > 0)
    np.testing.assert_allclose(
        study.interval(), central(np.average(MU1 - MU0, axis=1, weights=weight * kept))
    )
    np.testing.assert_allclose(study.predictions.mu1, MU1.mean(axis=0)[kept])
    assert study.predictions.index.equals(data.index[kept])


def test_a_transported_posterior_reweights_each_draw():
    effects = [(MU1 - MU0)[:, DATA.g == g].mean(axis=1) for g in (0, 1)]
    moved = study_of().transported({"g=0": 1, "g=1": 9}, by=["g"])
    np.testing.assert_allclose(moved.interval(), central(0.1 * effects[0] + 0.9 * effects[1]))


@pytest.mark.parametrize(
    ("mu1", "message"),
    [
        (MU1.T, r"mu1 has shape \(200, 400\)"),
        (MU1[0], r"mu1 has shape \(200,\)"),
        (MU1[:100], "400 draws and mu1 has 100"),
        (MU1[:5], "needs 20 or more"),
        (np.where(MU1.max() == MU1, np.nan, MU1), "mu1 has 1 non-finite"),
        (MU1 - 1, "mu1 must lie from 0 to 1"),
        (MU1.round(), "mu1 holds only 0 and 1"),
        (xr.DataArray(MU1), "needs chain and draw"),
    ],
)
def test_bad_draws_are_named(mu1, message):
    with pytest.raises(ValueError, match=message):
        study_of(mu1=mu1)
