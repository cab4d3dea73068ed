import numpy as np
import pandas as pd
import pytest

import bayes_sens as bs

COLUMNS = ["--treatment", "z", "--outcome", "y", "--covariates", "site", "age"]


def test_subgroups_match_and_find_both_sites(run, data, tmp_path):
    flags = ["--group", "site", "--gamma", "1.2", "--output", "out.csv", "--report", "out.html"]
    status, out, _ = run("subgroups", "study.csv", *COLUMNS, *flags)
    assert status == 0
    assert "were matched" in out
    found = pd.read_csv("out.csv").query("selected")
    assert dict(zip(found["group"], found["direction"], strict=True)) == {"north": "greater", "south": "less"}
    assert (tmp_path / "out.html").read_text().count("<img") == 3


@pytest.mark.parametrize(
    ("flags", "matcher", "group"),
    [
        ("", {}, None),
        (
            "--ratio 2 --caliper none --terms main --group site",
            {"ratio": 2, "caliper": None, "terms": "main", "exact": "site"},
            "site",
        ),
        (
            "--match-method full --estimand ate --max-ratio 3",
            {"method": "full", "estimand": "ate", "max_ratio": 3},
            None,
        ),
        ("--ratio 1.5 --max-ratio 3 --estimand atc", {"ratio": 1.5, "max_ratio": 3, "estimand": "atc"}, None),
        (
            "--score w --caliper 0.5 --calipers age=5",
            {"score": "w", "caliper": 0.5, "calipers": {"age": 5}},
            None,
        ),
    ],
)
def test_the_command_selects_what_the_library_does(run, data, flags, matcher, group):
    data["ward"] = np.random.default_rng(2).integers(5, 15, len(data))
    data.to_csv("study.csv", index=False)
    more = ["ward", "--categorical", "ward", "--gamma", "1.1", "--output", "out.csv", *flags.split()]
    status, out, _ = run("subgroups", "study.csv", *COLUMNS, *more)
    shared = {"treatment": "z", "covariates": ["site", "age", "ward"], "categorical": "ward"}
    matched = bs.subgroups.match(data, **shared, **matcher).data
    shared |= {"outcome": "y", "matched_set": "set", "gamma": 1.1, "alternative": "two-sided"}
    expected, table = bs.subgroups.discover(matched, **shared, group=group).table, pd.read_csv("out.csv")
    assert (status, len(table)) == (0, 2)
    columns = ["group", "rule", "sets", "effect", "p_value", "selected"]
    pd.testing.assert_frame_equal(table[columns], expected[columns])
    assert " ".join(repr(bs.subgroups.rosenbaum_test(matched, **shared)).split()) in out


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--estimand ate", "--estimand ate needs --match-method full"),
        ("--calipers 5", "as in age=5"),
        ("--caliper wide", "invalid caliper"),
        ("--matched-set w --max-ratio 2", "Leave out --max-ratio"),
    ],
)
def test_faults_name_the_flags(run, data, flags, words):
    assert words in run("subgroups", "study.csv", *COLUMNS, *flags.split())[2]


def test_subgroups_take_a_matched_file(run, data):
    matched = bs.subgroups.match(data, treatment="z", covariates=["age"], exact="site").data
    matched.to_csv("study.csv", index=False)
    arguments = "subgroups", "study.csv", *COLUMNS[:4], "--matched-set", "set", "--group", "site"
    assert run(*arguments, "--alternative", "less", "--output", "out.csv")[0] == 0
    table = pd.read_csv("out.csv", index_col="group")
    means = matched.groupby(["z", "site"])["y"].mean()
    np.testing.assert_allclose(table["effect"], means[1] - means[0])
    assert table["selected"].tolist() == [False, True]
    assert "Leave out --ratio" in run(*arguments, "--ratio", "2")[2]


def test_a_gap_in_a_matched_file_drops_its_pair_and_labels_need_their_event(run, data):
    matched = bs.subgroups.match(data, treatment="z", covariates=["age"], exact="site").data
    matched["y"] = matched["y"].map({0: "ill", 1: "well"}).mask(np.arange(len(matched)) == 0)
    matched.to_csv("study.csv", index=False)
    arguments = "subgroups", "study.csv", *COLUMNS[:4], "--matched-set", "set", "--group", "site"
    assert "--missing drop" in run(*arguments)[2]
    assert "--event" in run(*arguments, "--missing", "drop")[2]
    out = run(*arguments, "--missing", "drop", "--event", "ill", "--output", "out.csv")[1]
    assert "That left 1 matched set(s)" in out
    table = pd.read_csv("out.csv", index_col="group")
    assert table["sets"].sum() == len(matched) / 2 - 1
    assert table["direction"].tolist() == ["less", "greater"]


def test_a_column_that_was_not_asked_for_shows_controls_used_twice(run, data):
    treated, controls = data[data.z == 1].head(200), data[data.z == 0]
    for replace, expected in [(False, 0), (True, 1)]:
        arms = treated, controls.sample(200, replace=replace, random_state=1)
        pd.concat(arm.assign(subclass=range(200)) for arm in arms).to_csv("matched.csv", index_label="id")
        status, _, err = run("subgroups", "matched.csv", *COLUMNS, "--matched-set", "subclass")
        assert (status, "rows repeat in 'id'" in " ".join(err.split())) == (expected, replace)
