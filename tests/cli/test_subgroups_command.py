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
