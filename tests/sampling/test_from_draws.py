"""A prior given as draws."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.special import rel_entr

import bayes_sens as bs
from bayes_sens.priors import FromDraws
from tests.cases import REFERENCE, table_study

SHARE, EFFECT, LABELS = np.array([0.5, 0.3, 0.2]), np.array([0.3, 0.0, -0.2]), ["x=0", "x=1", "x=2"]
STUDY, SPACE = table_study(SHARE, [0.4] * 3, 0.4 + EFFECT), bs.CovariateShift(by=["x"])


def table(size=1000, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).dirichlet([1] * 3, size), columns=LABELS)


def test_the_value_is_the_mean_over_the_reversing_draws_whatever_their_layout():
    draws = table()
    reversals = draws[draws @ EFFECT <= 0].to_numpy()
    array = xr.DataArray(draws.to_numpy().reshape(4, -1, 3), {"group": LABELS}, ("chain", "draw", "group"))
    for given in (draws, draws.iloc[::-1, ::-1], array.isel(group=[2, 0, 1]).T):
        result = bs.bsv(STUDY, SPACE, FromDraws(given))
        assert result.value == pytest.approx(np.exp(-rel_entr(reversals, SHARE).sum(axis=1)).mean())
        assert result.p_reversal == pytest.approx(len(reversals) / len(draws))
        assert result.idata.posterior["tau"].size == 5000


@pytest.mark.parametrize("joint", [False, True])
def test_errors_match_the_spread_over_sets_of_draws(joint):
    space = bs.Joint([SPACE, bs.OutcomeShift(arm=1)]) if joint else SPACE
    priors = [FromDraws(table(400, seed)) for seed in range(120)]
    results = [
        bs.bsv(
            STUDY,
            space,
            [prior, bs.priors.Beta(concentration=200)] if joint else prior,
            draws=1000,
            random_seed=i,
        )
        for i, prior in enumerate(priors)
    ]
    for value, error in (("value", "mcse"), ("log_p_reversal", "log_p_mcse")):
        spread = np.std([getattr(result, value) for result in results])
        reported = np.mean([getattr(result, error) for result in results])
        assert reported == pytest.approx(spread, rel=4 / np.sqrt(2 * len(results)))


@pytest.mark.parametrize("layout", ["frames", "shuffled", "arrays", "beside another prior"])
def test_draws_of_one_posterior_stay_paired(layout):
    rng = np.random.default_rng(0)
    control = pd.DataFrame(rng.uniform(0.2, 0.6, (2000, 1)), columns=["all"])
    treated = control + rng.normal(0.02, 0.02, (2000, 1))
    expected = (treated <= control).to_numpy().mean()
    parts, others = [bs.OutcomeShift(arm=0), bs.OutcomeShift(arm=1)], []
    if layout == "shuffled":
        treated = treated.sample(frac=1, random_state=0)
    elif layout == "arrays":
        coords = {"chain": range(4), "draw": range(500), "s": ["all"]}
        control, treated = (xr.DataArray(d.to_numpy().reshape(4, -1, 1), coords) for d in (control, treated))
        treated = treated.stack(sample=("draw", "chain"))
    elif layout != "frames":
        parts, others = [*parts, bs.Confounding()], [bs.priors.LogNormal(sigma=1e-6)]
    result = bs.bsv(STUDY, bs.Joint(parts), [FromDraws(control), FromDraws(treated), *others])
    assert result.p_reversal == pytest.approx(expected, rel=4 / np.sqrt(5000) if others else 1e-9)


@pytest.mark.parametrize("stack", ["pymc5", "pymc6"])
def test_draws_saved_by_the_first_release_still_serve(stack):
    """The files hold bsv(STUDY, Confounding(by=["x"]), draws=100).idata, as that release wrote it."""
    with xr.open_datatree(REFERENCE / f"saved_draws_{stack}.nc", engine="h5netcdf") as saved:
        prior, posterior = saved["prior"].load(), saved["posterior"].load()
    assert set(posterior.data_vars) == {"r", "eps", "tau", "divergence", "sensitivity"}
    for name in ("r", "eps"):
        result = bs.bsv(STUDY, bs.Confounding(by=["x"]), FromDraws(prior[name]))
        reverses = prior["tau"].to_numpy() <= 0
        assert result.value == pytest.approx(prior["sensitivity"].to_numpy()[reverses].mean())
        assert result.p_reversal == pytest.approx(reverses.mean())


def test_repeating_each_draw_does_not_shrink_the_error():
    once, sticky = (
        bs.bsv(STUDY, SPACE, FromDraws(d)) for d in (table(), table().loc[np.repeat(range(1000), 5)])
    )
    assert sticky.mcse == pytest.approx(once.mcse, rel=0.2)


def test_eps_and_r_are_the_same_prior():
    space = bs.Confounding(by=["x"])
    prior = bs.bsv(STUDY, space, draws=1000).idata.prior
    by_r, by_eps = (bs.bsv(STUDY, space, FromDraws(prior[name])) for name in ("r", "eps"))
    assert by_r.value == pytest.approx(by_eps.value)
    assert by_r.p_reversal == pytest.approx((prior["tau"] <= 0).mean().item())


@pytest.mark.parametrize(
    ("draws", "method", "message"),
    [
        (table().to_numpy(), "auto", "Bare positions"),
        (table().rename(columns={"x=0": "a"}), "auto", "labels are 'a'.*has 'x=0'"),
        (table().astype({"x=1": str}), "auto", "must be numbers"),
        (table() * 100, "auto", "sum to 100"),
        (table().shift(), "auto", "non-finite"),
        (table(30), "auto", r"Only \d+ of the prior's 30 draws"),
        (table(), "smc", "no density"),
    ],
)
def test_bad_draws_say_what_is_wrong(draws, method, message):
    with pytest.raises((TypeError, ValueError, bs.SamplingError), match=message):
        bs.bsv(STUDY, SPACE, FromDraws(draws), method=method)
