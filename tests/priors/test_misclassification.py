import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayes_sens as bs
from bayes_sens.priors import Confounder, Misclassification
from tests.peer_cases import KINDS, VALUES, fitted, nhefs, of_kind

BOTH, PEER = bs.OutcomeShift(arm="both"), VALUES["misclassified"]


def counted(covariates, **options):
    cells = [(g, t, y) for g in PEER["tables"] for y in (1, 0) for t in (1, 0)]
    data = pd.DataFrame(cells, columns=["g", "t", "y"]).assign(n=np.ravel(list(PEER["tables"].values())))
    return fitted(data, covariates=covariates, weights="n", weight_type="counts", **options)


@pytest.mark.parametrize("by", [[], ["g"]])
def test_it_matches_episensr(by):
    for case in PEER["standardised"]:
        se1, se0, sp1, sp0 = case["parms"]
        prior = Misclassification(sensitivity=(se0, se1), specificity=(sp0, sp1))
        adjusted = bs.adjust(counted(["g"]), bs.OutcomeShift(arm="both", by=by), prior, draws=10)
        assert adjusted.estimate == pytest.approx(case["rd"], rel=1e-8)


def test_its_draws_match_episensr():
    prior = Misclassification(sensitivity=pm.Beta.dist(90, 10), specificity=pm.Beta.dist(190, 10))
    mixture = bs.adjust(counted([], scale="ratio"), BOTH, prior).mixture
    ratios = mixture.problem.tau(mixture.batch.points)
    assert np.quantile(ratios, [0.5, 0.025, 0.975]) == pytest.approx(PEER["rr_systematic"], abs=2e-3)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in ("ipw", "hajek")])
def test_the_same_errors_in_both_arms_leave_p_wrong_alone(kind):
    study = of_kind(kind, "y")
    prior = Misclassification(sensitivity=0.8, specificity=0.95)
    adjusted, plain = bs.adjust(study, BOTH, prior, draws=10), bs.adjust(study)
    if study.scale == "ratio":
        assert adjusted.estimate == pytest.approx((study.means[1] - 0.05) / (study.means[0] - 0.05))
        assert adjusted.p_wrong >= plain.p_wrong * (1 - 1e-9)
    else:
        assert adjusted.interval() == pytest.approx(
            np.divide(plain.interval(), 0.75), rel=1e-3 * (kind == "posterior") + 1e-9
        )
        assert adjusted.p_wrong == pytest.approx(plain.p_wrong, rel=1e-6, abs=0)


@pytest.mark.parametrize("specificity", [0.95, 0.75, 0.72, 0.703])
def test_a_ratio_looks_no_surer_as_a_corrected_risk_nears_zero(specificity):
    study, prior = nhefs(scale="ratio"), Misclassification(sensitivity=0.85, specificity=specificity)
    assert bs.adjust(study).p_wrong * (1 - 1e-9) <= bs.adjust(study, BOTH, prior, draws=10).p_wrong < 1e-5


def test_multiple_biases_match_plain_simulation():
    study, rng, size = counted([]), np.random.default_rng(0), 400_000
    errors = Misclassification(
        sensitivity=(pm.Beta.dist(80, 20), pm.Beta.dist(85, 15)), specificity=pm.Beta.dist(190, 10)
    )
    trait = Confounder(
        in_treated=pm.Beta.dist(40, 60), in_controls=0.2, risk_ratio=pm.LogNormal.dist(0.6, 0.2)
    )
    adjusted = bs.adjust(study, bs.Joint([BOTH, bs.Confounding()]), [errors, trait])

    people, events = np.array([3551, 2184]), np.array([1088, 830])
    recorded = rng.beta(events, people - events, (size, 2))
    se, sp = rng.beta([80, 85], [20, 15], (size, 2)), rng.beta(190, 10, (size, 1))
    risk0, risk1 = ((recorded + sp - 1) / (se + sp - 1)).T
    extra, treated = rng.lognormal(0.6, 0.2, size) - 1, people[1] / people.sum()
    eps = (1 + extra * rng.beta(40, 60, size)) / (1 + extra * 0.2)
    tau = risk1 * (treated + (1 - treated) / eps) - risk0 * (1 - treated + treated * eps)

    wrong = np.mean(tau <= 0)
    assert abs(adjusted.p_wrong - wrong) < 4 * np.hypot(adjusted.mcse, np.sqrt(wrong * (1 - wrong) / size))
    error = 2.7 * tau.std() / adjusted.draws**0.5  # of a normal's 2.5% quantile
    assert adjusted.interval() == pytest.approx(np.quantile(tau, [0.025, 0.975]), abs=4 * error)
    alone = adjusted.parts["Confounding(by=[])"]
    expected = bs.adjust(study, bs.Confounding(), trait)
    assert abs(alone.p_wrong - expected.p_wrong) < 4 * np.hypot(alone.mcse, expected.mcse)


def test_impossible_draws_are_left_out_and_counted():
    study = counted([])
    adjusted = bs.adjust(study, BOTH, Misclassification(sensitivity=pm.Uniform.dist(0.2, 1), specificity=1))
    assert adjusted.outside == pytest.approx((study.means[1] - 0.2) / 0.8, abs=4 * 0.003)


def test_both_arms_are_a_joint_of_each_with_half_its_weight():
    each = bs.Joint([bs.OutcomeShift(arm=arm, by=["sex"]) for arm in (0, 1)], weights=[0.5, 0.5])
    for study in (nhefs(), nhefs("wt82_71", estimand="att"), nhefs(scale="ratio")):
        both = bs.worst_case(study, bs.OutcomeShift(arm="both", by=["sex"]))
        assert both.divergence == pytest.approx(bs.worst_case(study, each).divergence, rel=1e-5)


@pytest.mark.parametrize(
    ("space", "sensitivity", "specificity", "message"),
    [
        (
            BOTH,
            0.4,
            0.95,
            r"under treatment is 0.459, which rules out a sensitivity of 0.4. Give one above 0.4589",
        ),
        (BOTH, 0.9, (0.6, 0.9), "under control is 0.298, which rules out a specificity of 0.6"),
        (BOTH, pm.Uniform.dist(0.2, 0.4), 0.95, "Give it mass on a sensitivity from 0.459 to 1"),
        (BOTH, 0.5, 0.5, "sum to more than 1"),
        (BOTH, 90, 95, "Write 90% as 0.9"),
        (BOTH, (0.9, 0.9, 0.9), 0.9, "pair"),
        (bs.OutcomeShift(arm=1), 0.9, 0.9, 'arm="both"'),
        (bs.Confounding(), 0.9, 0.9, 'arm="both"'),
    ],
)
def test_bad_input_names_the_way_out(space, sensitivity, specificity, message):
    with pytest.raises(ValueError, match=message):
        bs.adjust(nhefs(), space, Misclassification(sensitivity=sensitivity, specificity=specificity))
