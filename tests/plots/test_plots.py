import io

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

import bayes_sens as bs
from bayes_sens import plots
from bayes_sens.plots.canvas import plain
from tests import cases

HOSTILE = ["<script>", "$x_$", "=1+1", "_under"]
BY_X = bs.CovariateShift(by=["x"])


@pytest.fixture(autouse=True)
def no_window():
    matplotlib.use("agg")
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def two():
    """tau = 0.4 p - 0.1 (1 - p) is 0 or less for p up to 0.2, so those p are uniform among reversals."""
    return bs.bsv(cases.table_study([0.5, 0.5], [0.2, 0.4], [0.6, 0.3]), BY_X)


@pytest.fixture(scope="module")
def scanned(nhefs):
    spaces = bs.CovariateShift.subsets(["sex", "age", "education"])
    priors = {"flat": None, "$k_$": bs.priors.Dirichlet(concentration=5000)}
    return bs.scan(nhefs, spaces, priors, delta=0.1, draws=200, bootstrap=20, progressbar=False)


def texts(ax):
    """Draw the figure, which fails on text misread as mathematics, and return what it says."""
    figure = np.ravel(ax)[0].figure
    figure.savefig(io.BytesIO(), format="svg")
    return [text.get_text().replace(r"\$", "$") for text in figure.findobj(Text)]


def line(ax, label):
    return next(line for line in ax.lines if line.get_label().strip().startswith(label))


def test_shares_match_the_closed_form(two):
    ax = plots.shares(two)
    first = plots.data(ax).loc["x=0"]
    assert first[["assumed", "worst"]].tolist() == pytest.approx([0.5, 0.2])
    for column, q in {"low": 0.05, "typical": 0.5, "high": 0.95}.items():
        assert abs(first[column] - 0.2 * q) < 4 * 0.2 * np.sqrt(q * (1 - q) / two.draws)
    assert line(ax, "worst case").get_xdata().tolist() == pytest.approx([0.2, 0.8])


def test_shares_keep_the_strata_that_move_most():
    study = cases.table_study(np.ones(60), 0.5, np.r_[0.1, np.full(59, 0.6)])
    ax = plots.shares(bs.worst_case(study, BY_X), top=3)
    assert len(plots.data(ax)) == 3
    assert "x=0" in plots.data(ax).index
    assert "3 of 60 rows" in ax.get_xlabel()


def test_confounding_is_shown_as_eps(nhefs):
    result = bs.bsv(nhefs, bs.Confounding(), delta=0.1, draws=200)
    eps = plots.data(plots.shares(result))["worst"]
    assert nhefs.tau(**eps) == pytest.approx(0.1)
    ax = plots.boundary(result, x="eps0", y="eps1")
    for eps0, eps1 in ax.collections[0].get_paths()[0].vertices:
        assert nhefs.tau(eps0=eps0, eps1=eps1) == pytest.approx(0.1, abs=1e-3)


def test_the_boundary_on_a_simplex_is_where_tau_is_delta():
    effects = np.array([0.4, -0.2, 0.1])
    result = bs.bsv(cases.table_study([3, 1, 2], 0.3, 0.3 + effects), BY_X, draws=200)
    ax = plots.boundary(result, x="x=0", y="x=1")
    p = ax.collections[0].get_paths()[0].vertices
    assert len(p) > 10
    np.testing.assert_allclose(np.c_[p, 1 - p.sum(axis=1)] @ effects, 0, atol=1e-9)
    assert (plots.data(ax).loc["reversals", "tau"] <= 1e-9).all()
    with pytest.raises(ValueError, match="x and y must be two of 'x=0'"):
        plots.boundary(result, x="x=9")


def test_one_dimension_is_drawn_against_tau(two):
    assert plots.boundary(two).get_ylabel() == "tau"


def test_the_reversing_bars_hold_the_probability(two):
    bars = plots.data(plots.tau(two))
    assert abs(bars.loc[bars["reverses"], "share"].sum() - 0.2) < 4 * np.sqrt(0.2 * 0.8 / two.draws)
    assert bars.loc[bars["reverses"], "high"].max() == 0


@pytest.mark.parametrize("plot", [plots.shares, plots.boundary, plots.tau])
def test_unreachable_and_joint_results_draw(nhefs, plot):
    unreachable = bs.bsv(nhefs, bs.CovariateShift(by=["sex"]), draws=100)
    assert not unreachable.reachable
    assert "worst case" not in texts(plot(unreachable))
    joint = bs.Joint([bs.CovariateShift(by=["sex"]), bs.Confounding()])
    assert len(plots.data(plot(bs.bsv(nhefs, joint, delta=0.1, draws=100)))) > 3


@pytest.mark.parametrize("plot", [plots.shares, plots.boundary])
def test_labels_stay_text(plot):
    table = pd.DataFrame(
        {"$x_$": HOSTILE, "weight": 1, "propensity": 0.5, "mu0": 0.4, "mu1": [0.9, 0.1, 0.6, 0.6]}
    )
    study = bs.Study.from_estimates(table, covariates=["$x_$"])
    assert any(
        "$x_$=$x_$" in text for text in texts(plot(bs.bsv(study, bs.CovariateShift(by=["$x_$"]), draws=100)))
    )


def test_the_ranking_draws_the_table(scanned):
    before = scanned.copy()
    axes = plots.ranking(scanned)
    flat = scanned[scanned["prior"] == "flat"].sort_values("bsv", ascending=False)
    assert sorted(line(axes[1], "flat").get_xdata(), reverse=True) == flat["bsv"].tolist()
    assert axes[0].get_yticklabels()[0].get_text().startswith(flat["by"].iloc[0])
    assert {" $k_$", "unreachable"} <= set(texts(axes))
    pd.testing.assert_frame_equal(scanned, before)


def test_probabilities_below_the_smallest_float_have_a_place(scanned):
    rare = scanned[scanned["reachable"] & (scanned["p_reversal"] == 0)]
    assert len(rare)
    drawn = line(plots.ranking(rare)[2], r"\$k").get_xdata()
    assert sorted(drawn) == pytest.approx(sorted(rare["log_p_reversal"] / np.log(10)))


def test_an_unchecked_or_noisy_ranking_says_so(scanned):
    def caption(table):
        return plots.ranking(table)[1].get_xlabel().removeprefix("BSV").strip()

    assert "not checked against sampling noise" in caption(scanned.drop(columns="top_share"))
    assert "within sampling noise" in caption(scanned.assign(top_share=0.4, heterogeneity_p=0.001))
    assert "within sampling noise" in caption(scanned.assign(top_share=1.0, heterogeneity_p=0.5))
    assert "noise" not in caption(scanned.assign(top_share=1.0, heterogeneity_p=0.001))


def test_by_dimension_averages_spaces_of_one_size(scanned):
    table = scanned.assign(strata=np.where(scanned["by"].str.contains(","), 4, 2))
    pairs = table[(table["strata"] == 4) & (table["prior"] == "flat")]
    ax = plots.by_dimension(table)
    assert plots.data(ax).loc[("BSV, flat", 4), ["mean", "count"]].tolist() == pytest.approx(
        [pairs["bsv"].mean(), 3]
    )
    assert "BSV, $k_$" in texts(ax)


def test_the_eps_contour_lies_at_delta(nhefs):
    ax = plots.eps_contour(nhefs, delta=0.1, benchmarks=2)
    for eps0, eps1 in ax.collections[-2].get_paths()[0].vertices:
        assert nhefs.tau(eps0=eps0, eps1=eps1) == pytest.approx(0.1, abs=1e-4)
    for eps0, eps1 in ax.collections[-1].get_paths()[0].vertices[::10]:
        assert bs.eps_grid(nhefs, eps0=[eps0], eps1=[eps1], value="low").iloc[0, 0] == pytest.approx(
            0.1, abs=1e-4
        )
    assert plots.data(ax)["covariate"].count() == 2


def test_curves_draw_their_table(nhefs):
    table = bs.delta_curve(nhefs, bs.CovariateShift(by=["age"]), [0.15, 0.0, 0.1])
    values, _ = plots.curve(table)
    assert line(values, "BSV").get_ydata().tolist() == table["bsv"].sort_index().tolist()
    assert "delta" in texts(values)


def test_given_axes_are_used_and_nothing_global_changes(two, scanned):
    settings, axes = matplotlib.rcParams.copy(), Figure().subplots(1, 4)
    assert plots.tau(two, ax=axes[3]) is axes[3]
    assert list(plots.ranking(scanned, ax=axes[:3])) == list(axes[:3])
    assert not plt.get_fignums()
    assert matplotlib.rcParams == settings


def test_wrong_input_names_the_way_out(two, scanned):
    with pytest.raises(ValueError, match=r"plt.subplots\(1, 3\)"):
        plots.ranking(scanned, ax=Figure().subplots())
    with pytest.raises(TypeError, match="a table from scan"):
        plots.ranking(two)
    with pytest.raises(TypeError, match="a result from bsv"):
        plots.tau(two.worst)
    with pytest.raises(ValueError, match="delta_curve"):
        plots.curve(scanned)
    with pytest.raises(ValueError, match="axes that a plot returned"):
        plots.data(Figure().subplots())


def test_legends_leave_room_for_a_title_and_the_labels(two, scanned):
    for drawn in (plots.shares(two), plots.tau(two), plots.boundary(two), plots.ranking(scanned)[1]):
        title = drawn.set_title("A title that is long enough to span the axes")
        drawn.figure.draw_without_rendering()
        legend = drawn.get_legend().get_window_extent()
        assert legend.y0 >= 0
        assert not any(
            legend.overlaps(part.get_window_extent()) for part in (title, drawn, drawn.xaxis.label)
        )


def test_a_share_that_falls_counts_as_moving():
    """The third stratum's effect is far above the others', so the worst case mostly drains it."""
    study = cases.table_study([0.45, 0.45, 0.1], [0.3, 0.3, 0.1], [0.29, 0.3, 0.9])
    worst = bs.worst_case(study, BY_X, delta=0.01)
    (row,) = plots.data(plots.shares(worst, top=1)).itertuples()
    assert row.worst < row.assumed == pytest.approx(0.1)


@pytest.mark.parametrize("padding", range(6))
def test_a_long_label_is_not_cut_inside_a_number(padding):
    words = ["a" * (padding + 1), *["127.75"] * 30, "z" * (padding + 1)]
    assert set(plain(" ".join(words)).split()) == {*words, "…"}
