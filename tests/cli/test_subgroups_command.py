import numpy as np
import pandas as pd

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

    data.sort_values("y").to_csv("study.csv", index=False)
    assert out.startswith(run("subgroups", "study.csv", *COLUMNS, *flags[:4])[1])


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
