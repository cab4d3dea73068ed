"""A new assumption is one file. This one defines it, with no edit to the package."""

from dataclasses import dataclass

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats

import bayes_sens as bs
from bayes_sens.core.blocks import Means
from bayes_sens.spaces import Stratified


@dataclass(frozen=True, kw_only=True, repr=False)
class Spillover(Stratified):
    """The controls gain something from the treated people around them, which hides part of the effect."""

    title, question = "Spillover", "what if treatment reaches the controls?"

    def block(self, study, strata):
        return Means(
            self, "gain", "the controls' gain", strata, np.zeros(len(strata)), 100 * strata.sums.share
        )

    def perturb(self, block, cells, move, own):
        return cells._replace(a0=cells.a0 - cells.control * move, b0=cells.b0 - cells.treated * move)

    def describe(self, block):
        return "for spillover, half the squared gain in tenths"

    def default_prior(self, block):
        return bs.priors.Normal(sigma=0.1)

    calibrated_prior = default_prior


def test_its_results_match_their_closed_forms(nhefs):
    gap, result = nhefs.estimate - 0.1, bs.bsv(nhefs, Spillover(), delta=0.1)
    assert bs.worst_case(nhefs, Spillover(by=["sex"]), delta=0.1).divergence == pytest.approx(50 * gap**2)
    assert result.worst.tipping_point.startswith("the controls' gain goes from 0 to -0.07")
    assert abs(result.log_p_reversal - stats.norm.logsf(gap / 0.1)) < 4 * result.log_p_mcse + 1e-9
    assert (
        abs(result.value - stats.norm.sf(2**0.5 * gap / 0.1) / 2**0.5 / stats.norm.sf(gap / 0.1))
        < 4 * result.mcse
    )
    adjusted = bs.adjust(nhefs, Spillover(), delta=0.1)
    assert (
        abs(adjusted.p_wrong - stats.norm.sf(gap / np.hypot(0.1, nhefs.standard_error))) < 4 * adjusted.mcse
    )


def test_it_serves_scans_joints_plots_and_the_methods_paragraph(nhefs):
    table = bs.scan(nhefs, Spillover.subsets(["sex", "age"]), delta=0.1, draws=200, bootstrap=20)
    assert (table["worst_case_low"] < table["worst_case"]).all()
    joint = bs.bsv(nhefs, bs.Joint([Spillover(by=["sex"]), bs.Confounding()]), delta=0.1, draws=200)
    assert joint.worst.value > bs.worst_case(nhefs, bs.Confounding(), delta=0.1).value
    for result in (table, joint):
        assert "for spillover, half the squared gain" in bs.methods_paragraph(nhefs, result)
    assert "confounding" not in bs.methods_paragraph(nhefs, table)
    single = bs.bsv(nhefs, Spillover(by=["sex"]), delta=0.1, draws=200)
    assert bs.plots.shares(single).get_xlabel() == "Controls' gain"
    assert bs.plots.boundary(single).get_xlabel().startswith("Controls' gain: sex=")
    assert set(bs.plots.data(bs.plots.ranking(table))["assumption"]) == {"Spillover"}
    plt.close("all")


def test_a_subclass_is_written_up_as_its_parent(nhefs):
    class Migration(bs.CovariateShift):
        pass

    assert "for covariate shift" in bs.methods_paragraph(nhefs, bs.worst_case(nhefs, Migration(by=["age"])))
