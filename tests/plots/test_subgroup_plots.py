import io

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

import bayes_sens as bs
from bayes_sens import plots

HOSTILE = ["<script>", "$x_$", "=1+1", "_under"]


@pytest.fixture(autouse=True)
def no_window():
    matplotlib.use("agg")
    yield
    plt.close("all")


def texts(ax):
    ax.figure.savefig(io.BytesIO(), format="svg")  # fails on text misread as mathematics
    return [text.get_text().replace(r"\$", "$") for text in ax.figure.findobj(Text)]


def line(ax, label):
    return next(line for line in ax.lines if line.get_label().strip() == label)


@pytest.fixture(scope="module")
def matching():
    """Only the first two labels have an effect, and it is large."""
    rng, size = np.random.default_rng(1), 800
    data = pd.DataFrame({"$g_$": rng.choice(HOSTILE, size), "x": rng.normal(size=size)})
    data["z"] = rng.random(size) < 0.3 + 0.1 * np.sign(data["x"])
    data["y"] = rng.normal(size=size) + 5 * data["z"] * data["$g_$"].isin(HOSTILE[:2])
    return bs.subgroups.match(data, treatment="z", covariates=["x"], exact="$g_$")


def discover(matching, **options):
    return bs.subgroups.discover(
        matching.data, treatment="z", outcome="y", matched_set="set", gamma=2, **options
    )


def test_balance_puts_the_worst_covariate_first(matching):
    ax = plots.balance(matching)
    assert ax.get_yticklabels()[0].get_text() == "x"
    assert line(ax, "after").get_xdata()[0] == matching.balance.loc["x", "smd_after"]
    assert "$g_$=$x_$" in texts(ax)


def test_forest_and_selections_mark_the_selected_groups(matching):
    found = discover(matching, group="$g_$")
    for ax in (plots.forest(found), plots.selections(found, gammas=[2])):
        labels = [ax.get_yticklabels()[row].get_text() for row in line(ax, "selected").get_ydata()]
        assert sorted(labels) == [r"\$g_\$ = <script>", r"\$g_\$ = \$x_\$"]
        assert "$g_$ = =1+1" in texts(ax)
    assert set(plots.data(plots.forest(found, top=2))["group"]) == set(HOSTILE[:2])
    with pytest.raises(ValueError, match="no tree"):
        plots.tree(found)


def test_the_tree_marks_its_selected_leaves(matching):
    found = discover(matching, covariates=["$g_$"])
    ax = plots.tree(found)
    assert found.selected
    assert found.tree["group"].iloc[line(ax, "selected").get_ydata()].tolist() == found.selected
    assert set(found.tree["split"]) <= set(texts(ax))
