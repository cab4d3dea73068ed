import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy.special import expit, logit, ndtr

import bayes_sens as bs
from tests.peer_cases import KINDS, VALUES, fitted, nhefs, of_kind, people

SPACE = bs.MissingOutcomes()


def by_sex():
    return nhefs(covariates=("sex",), missing="model")


def test_it_matches_delicatessen():
    for case in VALUES["missing"]["shifts"]:
        prior = bs.priors.MissingShift(mean=(case["shift0"], case["shift1"]), sigma=0)
        adjusted = bs.adjust(by_sex(), bs.MissingOutcomes(by=["sex"]), prior, draws=10)
        assert adjusted.estimate == pytest.approx(case["rd"], rel=1e-8)
    bounds = SPACE.bounds(by_sex())
    assert [bounds.lower, bounds.upper] == pytest.approx(VALUES["missing"]["bounds"], rel=1e-8)


@pytest.mark.parametrize("outcome", ["gappy", "patchy"])
@pytest.mark.parametrize("estimator", ["imputation", "ipw", "hajek", "aipw"])
@pytest.mark.parametrize(
    "options", [{}, {"estimand": "att", "scale": "ratio", "weights": "w", "weight_type": "counts"}]
)
def test_the_bounds_are_the_estimates_with_the_gaps_filled(outcome, estimator, options):
    data, options = people(), options | {"covariates": ["g"], "estimator": estimator}
    ends = data[outcome].min(), data[outcome].max()
    filled = [
        data.fillna({outcome: data.t.map(dict(zip(arms, ends, strict=True)))})
        for arms in ((True, False), (False, True))
    ]
    bounds = SPACE.bounds(fitted(data, outcome, missing="model", **options))
    assert [bounds.lower, bounds.upper] == pytest.approx(
        [fitted(each, outcome, **options).estimate for each in filled]
    )
    assert ("observed range" in bounds.sentence) == (outcome == "patchy")


@pytest.mark.parametrize("kind", KINDS)
def test_the_space_reaches_just_as_far_as_the_bounds(kind):
    study = of_kind(kind, "gappy", missing="model")
    bounds = SPACE.bounds(study)
    for space in (SPACE, bs.MissingOutcomes(by=["g"])):
        inside, outside = (bs.worst_case(study, space, delta=bounds.upper + step) for step in (-1e-4, 1e-4))
        assert (inside.reachable, outside.reachable) == (True, False)
    assert bounds.sentence in " ".join(repr(outside).split())
    adjusted = bs.adjust(study, SPACE, draws=500)
    assert bounds.sentence in adjusted.notes
    assert np.ptp(adjusted.interval()) > np.ptp(study.interval())


def test_the_calibrated_prior_matches_plain_simulation():
    data, rng = people(), np.random.default_rng(3)
    study, shifts = fitted(data, "gappy", [], missing="model"), rng.normal(0, 0.7, (200_000, 2))
    seen, lost = (
        data.groupby("t").gappy.mean().to_numpy(),
        data.gappy.isna().groupby(data.t).mean().to_numpy(),
    )
    tau = ((1 - lost) * seen + lost * expit(logit(seen) + shifts)) @ [-1, 1]
    adjusted = bs.adjust(study, SPACE, delta=0.2)
    wrong = ndtr((0.2 - tau) / study.standard_error)
    assert abs(adjusted.p_wrong - wrong.mean()) < 4 * np.hypot(adjusted.mcse, wrong.std() / 200_000**0.5)
    found = bs.bsv(study, SPACE, bs.priors.MissingShift(), delta=0.2)
    assert abs(found.log_p_reversal - np.log(np.mean(tau <= 0.2))) < 4 * np.hypot(found.log_p_mcse, 0.01)


def test_a_continuous_outcome_shifts_in_standard_deviations():
    data = people()
    study, arms = fitted(data, "patchy", [], missing="model"), data.groupby("t").patchy
    moves = arms.std(ddof=0) * (1 - arms.count() / arms.size())
    adjusted = bs.adjust(study, SPACE, bs.priors.MissingShift(mean=(1, -2), sigma=0), draws=10)
    assert adjusted.estimate == pytest.approx(study.estimate - moves @ np.array([1, 2]))
    gap = study.estimate**2 / (moves**2).sum() / 4  # the least mean of the arms' halved squares
    assert bs.worst_case(study, SPACE).divergence == pytest.approx(gap)


def test_samplers_and_solvers_agree():
    study, space = fitted(outcome="gappy", missing="model"), bs.MissingOutcomes(by=["g"])
    values = [
        bs.worst_case(study, space, delta=0.1, method=m).value for m in ("dual", "slsqp", "dual-ascent")
    ]
    assert values == pytest.approx([values[0]] * 3, rel=1e-5)
    tilted = bs.bsv(study, space, delta=0.1)
    for method in ("rejection", "smc"):
        other = bs.bsv(study, space, delta=0.1, method=method, draws=1000)
        assert abs(other.value - tilted.value) < 4 * np.hypot(other.mcse, tilted.mcse)


def test_it_serves_in_joints_scans_plots_and_methods():
    study = fitted(outcome="gappy", missing="model")
    parts = [SPACE, bs.OutcomeShift(arm=1), bs.Confounding(), bs.CovariateShift(by=["g"])]
    worst = bs.worst_case(study, bs.Joint(parts), delta=0.1)
    assert worst.value > bs.worst_case(study, SPACE, delta=0.1).value
    assert worst.value == pytest.approx(bs.worst_case(study, bs.Joint(parts[::-1]), delta=0.1).value)
    assert len(bs.adjust(study, bs.Joint([SPACE, bs.Confounding()]), draws=500).sources) == 3
    table = bs.scan(
        study, bs.MissingOutcomes.subsets(["g"], sizes=(0, 1)), delta=0.1, draws=200, bootstrap=30
    )
    assert (table["worst_case_low"] < table["worst_case"]).all()
    assert "those who lack one" in bs.methods_paragraph(study, table)
    result = bs.bsv(study, SPACE, delta=0.1, draws=200)
    for plot in (bs.plots.boundary, bs.plots.shares, bs.plots.tau):
        assert len(bs.plots.data(plot(result)))
    plt.close("all")


def test_an_arm_with_every_outcome_is_held():
    data = people()
    study = fitted(data.assign(gappy=data.gappy.where(data.t, data.y)), "gappy", missing="model")
    assert bs.worst_case(study, SPACE, delta=0.15).held == ("missing0 in all",)


def test_bad_input_names_the_way_out():
    with pytest.raises(ValueError, match='missing="model"'):
        bs.worst_case(nhefs(), SPACE)
    data = people()
    data["h"] = np.arange(len(data)) % 2
    data.loc[data.t & (data.g == 0) & (data.h == 1), "gappy"] = np.nan
    study = fitted(data, "gappy", ["g", "h"], missing="model")
    with pytest.raises(
        ValueError, match=r"'g=0, h=1', nobody in the treated arm has an outcome.*fewer covariates"
    ):
        bs.worst_case(study, bs.MissingOutcomes(by=["g", "h"]))
    with pytest.raises(ValueError, match="pair"):
        bs.priors.MissingShift(mean=(1, 2, 3))
