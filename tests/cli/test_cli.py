import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest

import bayes_sens as bs
from bayes_sens.cli import main

COLUMNS = ["--treatment", "z", "--outcome", "y", "--covariates", "site", "age"]
QUICK = ["--bootstrap", "0", "--draws", "100"]


@pytest.fixture
def analyze(run, data):
    return lambda *options: run("analyze", "study.csv", *COLUMNS, *QUICK, *options)


def test_help_loads_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "bayes_sens", "analyze", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--bins" in done.stdout
    assert "numpy" not in done.stderr


def test_the_demo_opens_with_the_verdict_and_keeps_the_rankings_for_details(run, capsys):
    assert main(["demo"]) == 0
    text = capsys.readouterr().out
    assert len(text.splitlines()) <= 45
    assert "Missing outcomes" in text
    assert not any(word in text for word in ("space", "eps0", "moves elsewhere", "BSV"))
    status, out, err = run("demo", "--details", "--bootstrap", "10", "--scan", "age", "--draws", "100")
    assert (status, err) == (0, "")
    assert out.startswith(" ".join(text.split()))
    assert "90% intervals from 10 bootstrap replicates" in out


@pytest.mark.parametrize(
    ("flags", "options", "settings"),
    [
        (
            "--bins age=45,60 --delta 0.05 --seed 7",
            {"bins": {"age": [45, 60]}},
            {"delta": 0.05, "random_seed": 7},
        ),
        ("--bins age=q3 --sizes 2 --pool 80", {"bins": {"age": 3}}, {"sizes": 2, "pool": 80}),
        (
            "--estimator aipw --estimand att --weights w --weight-type counts",
            {"estimator": "aipw", "estimand": "att", "weights": "w", "weight_type": "counts"},
            {},
        ),
        ("--treatment arm --treated usual", {"treatment": "arm", "treated": "usual"}, {}),
        ("--scale ratio --terms main --trim 0.45", {"scale": "ratio", "terms": "main", "trim": 0.45}, {}),
        ("--event 0 --estimator hajek --cluster w", {"event": 0, "estimator": "hajek", "cluster": "w"}, {}),
        ("--treatment took --treated No", {"treated": 0}, {}),
        (
            "--covariates gappy --missing drop",
            {"covariates": ["site", "age", "gappy"], "missing": "drop"},
            {},
        ),
    ],
)
def test_the_output_is_the_librarys(analyze, data, flags, options, settings):
    assert analyze("--output", "out.csv", *flags.split())[0] == 0
    study = bs.Study.from_data(
        data, **{"treatment": "z", "outcome": "y", "covariates": ["site", "age"]} | options
    )
    expected = bs.analyze(study, bootstrap=0, draws=100, **settings).table
    columns = ["space", "worst_case", "bsv", "log_p_reversal"]
    pd.testing.assert_frame_equal(pd.read_csv("out.csv")[columns], expected[columns])


def test_the_readers_options_reach_it(analyze, data):
    clean = analyze()
    data.astype({"age": float}).to_csv("study.csv", sep="|", decimal=",", encoding="utf-16", index=False)
    assert analyze("--delimiter", "|", "--decimal", ",", "--encoding", "utf-16") == clean
    assert "in 'site'" in analyze("--delimiter", "|", "--encoding", "utf-16", "--na-values", "north")[2]


def test_evidence_is_recoded_and_weighted(analyze, data):
    evidence = pd.DataFrame(
        {"Place": ["N", "S"] * 3, "year": [1, 1, 2, 2, 3, 3], "n": [60, 40, 30, 70, 45, 55]}
    )
    evidence.to_csv("evidence.csv", index=False)
    flags = [
        "--evidence",
        "evidence.csv",
        "--evidence-group",
        "year",
        "--evidence-counts",
        "n",
        "--output",
        "out.csv",
    ]
    assert "--evidence-columns" in analyze(*flags)[2]
    flags += ["--evidence-columns", "site=Place"]
    assert "with --evidence-recode site:N=..., or" in analyze(*flags)[2]
    assert (
        "differ only in site, as the evidence"
        in analyze(*flags, "--evidence-recode", "site:N=north", "site:S=south")[1]
    )

    prior = bs.priors.Empirical(evidence.assign(site=["north", "south"] * 3), group="year", counts="n")
    study = bs.Study.from_data(data, treatment="z", outcome="y", covariates=["site", "age"])
    expected = bs.bsv(study, bs.CovariateShift(by=["site"]), prior).p_reversal
    assert pd.read_csv("out.csv").query("prior == 'evidence'")["p_reversal"].item() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ("--outcome yy", "'yy'"),
        ("--treatment w", "two levels"),
        ("--weights w", "Pass --weight-type counts"),
        ("--bins age", "age=45,60"),
        ("--bins age=30 age=40", "twice"),
        ("--decimal x", "Give --decimal '.' or ','"),
        ("--na-values agee=7,9", "--na-values names 'agee'"),
        ("--estimator magic", "invalid choice"),
        ("--evidence-group year", "Name it with --evidence."),
        ("--output study.csv", "would overwrite the input"),
        ("--report ./study.csv", "would overwrite the input"),
        ("--evidence e.csv --output e.csv", "would overwrite --evidence"),
        ("--report notes.txt", ".html"),
        ("--output nowhere/out.csv", "no folder"),
    ],
)
def test_an_error_is_one_line_in_the_command_lines_words(analyze, tmp_path, monkeypatch, flags, advice):
    (tmp_path / "old.csv").write_text("old")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    monkeypatch.setattr("bayes_sens.ranking.rows.Task.run", lambda _: pytest.fail("The long work began."))
    status, out, err = analyze("--output", "old.csv", *flags.split())
    assert status in (1, 2)
    assert (out, err.count("\n")) == ("", 1)
    assert advice in err
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_a_label_that_looks_like_an_option_stays_as_it_is(analyze, data):
    doses = data["site"].map({"north": "method=.5 mg", "south": "pool=10 or delta="})
    data.assign(site=doses).to_csv("study.csv", index=False)
    out = analyze()[1]
    assert "site=method=.5 mg" in out or "site=pool=10 or delta=" in out


def test_missing_codes_for_one_column_leave_the_others(analyze, data):
    data.assign(site=np.where(data.index < 5, 40, data["site"] == "north")).to_csv("study.csv", index=False)
    assert "Missing values: 5 in 'site'." in analyze("--na-values", "site=40,41", ">=90")[2]


@pytest.mark.parametrize("treated", ["2", "Drug"])
def test_a_labelled_treatment_is_named_by_code_or_label(run, analyze, data, treated):
    labels = {"z": {1: "Usual", 2: "Drug"}}
    data.assign(z=data["z"] + 1).to_stata("study.dta", value_labels=labels)
    status, text, errors = run("analyze", "study.dta", *COLUMNS, *QUICK, "--treated", treated)
    assert text.startswith("The effect of z = Drug on y")
    unlabelled = text.replace(" The treated are those with z = Drug.", "").replace("z = Drug", "z")
    assert (status, unlabelled, errors) == analyze()


def test_a_link_to_the_input_is_not_written(analyze, tmp_path):
    (tmp_path / "link.csv").symlink_to("study.csv")
    assert "would overwrite the input" in analyze("--output", "link.csv")[2]


def test_ctrl_c_is_quiet_and_writes_nothing(analyze, tmp_path, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(bs.plots, "sources", interrupt)
    assert analyze("--output", "out.csv", "--report", "out.html") == (130, "", "")
    assert [file.name for file in tmp_path.iterdir()] == ["study.csv"]


def test_labels_stay_text(run, data):
    data.assign(**{"=1+1": data["site"] + "\x1b[2J"}).to_csv("study.csv", index=False)
    arguments = "analyze", "study.csv", *COLUMNS[:5], "=1+1", *QUICK
    assert r"\x1b[2J" in run(*arguments, "--output", "out.csv")[1]
    assert set(pd.read_csv("out.csv")["by"]) == {"'=1+1"}
    data.assign(**{"=1+1": data["site"]}).to_csv("study.csv", index=False)
    run(*arguments, "--output", "out.xlsx")
    cells = [
        cell for row in openpyxl.load_workbook("out.xlsx").active for cell in row if cell.value == "=1+1"
    ]
    assert {cell.data_type for cell in cells} == {"s"}


@pytest.mark.filterwarnings("always:In 'site'")
def test_a_warning_is_one_line(analyze, data):
    data.assign(site=data["site"].mask(data.index < 9, data["site"].str.upper())).to_csv(
        "study.csv", index=False
    )
    status, _, err = analyze()
    assert (status, err.count("\n")) == (0, 1)
    assert err.startswith("bayes-sens: warning: In 'site'")
