import base64
import pickle
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import bayes_sens as bs
from tests import cases

HOSTILE = ["<script>alert(1)</script>", "$x_$", "=1+1", "東京"]
QUICK = {"draws": 100, "bootstrap": 0, "progressbar": False}


def people(effect=lambda data: 0.2, size=2000, seed=1):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({name: rng.integers(2, size=size) for name in "abz"} | {"c": rng.normal(size=size)})
    return data.assign(y=1 * (rng.random(size) < 0.35 + data["z"] * effect(data)))


def study_of(data, covariates=("a", "b"), **options):
    return bs.Study.from_data(data, treatment="z", outcome="y", covariates=covariates, **options)


def prose(analysis):
    return " ".join(repr(analysis.details).split())


@pytest.fixture(scope="module")
def analysis():
    study = study_of(people(lambda data: 0.55 - 0.8 * data["a"]), ["a", "b", "c"])
    return bs.analyze(study, sizes=1, draws=200, bootstrap=40, progressbar=False)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_table_is_the_scan_of_singles_and_pairs():
    study = study_of(people())
    table = bs.analyze(study, delta=0.1, **QUICK).table
    assert table["assumption"].value_counts().to_dict() == {
        "OutcomeShift": 6,
        "CovariateShift": 3,
        "Confounding": 3,
    }
    alone = bs.scan(study, bs.Confounding.subsets(["a", "b"]), delta=0.1, **QUICK)
    pd.testing.assert_frame_equal(table.tail(3).reset_index(drop=True), alone)


def test_the_spaces_suit_the_study():
    def spaces(data=None, **options):
        return list(
            bs.analyze(study_of(people() if data is None else data, **options), **QUICK).table["space"]
        )

    assert spaces(covariates=["a"], estimator="ipw")[1:] == [
        "PropensityShift(by=['a'])",
        "Confounding(by=['a'])",
    ]
    assert len(spaces(covariates=["a"], estimator="ipw", estimand="att")) == 2
    assert spaces(people().eval("y = y + c"), covariates=["a"])[-1] == "Confounding(by=['a'], additive=True)"
    assert spaces(covariates=["c"]) == [
        "MeanShift(of=['c'])",
        "OutcomeShift(arm=0, by=[])",
        "OutcomeShift(arm=1, by=[])",
        "Confounding(by=[])",
    ]


def test_a_real_modifier_is_a_finding_with_its_tipping_point(analysis):
    effect0, effect1 = analysis.study.strata(["a"])["effect"]
    shares = re.search(
        r"Highest BSV: a\. The decision reverses if the share of a=(\d) goes from \S+ to (\S+)\.",
        prose(analysis),
    )
    assert float(shares[2]) == pytest.approx(
        abs([effect1, effect0][int(shares[1])] / (effect0 - effect1)), abs=1e-3
    )
    assert "The ranking" not in prose(analysis)  # the scan's own verdicts are not repeated


@pytest.mark.parametrize(("bootstrap", "words"), [(40, "within sampling noise"), (0, "not checked against")])
def test_a_constant_effect_gives_no_finding(bootstrap, words):
    study = study_of(people())
    delta = (study.estimate + study.strata(["a"])["effect"].min()) / 2
    text = prose(bs.analyze(study, delta=delta, sizes=1, **QUICK | {"bootstrap": bootstrap}))
    shift = text[text.index("Covariate shift:") : text.index("Outcome model: what")]
    assert words in shift
    assert "Highest BSV" not in shift
    assert "interval covers delta" in text


def test_thin_strata_are_flagged_until_pooled():
    data = people(size=600)
    data.loc[:5, ["a", "z", "y"]] = [[2, z, 1 - z] for z in (0, 1, 0, 1, 0, 1)]
    assert "That row rests on strata with under 10" in prose(bs.analyze(study_of(data, ["a"]), **QUICK))
    assert not bs.analyze(study_of(data, ["a"]), pool=10, **QUICK).table["thin"].any()


def test_evidence_adds_a_scan_of_what_it_covers():
    evidence = bs.priors.Empirical(pd.DataFrame({"a": [0] * 9 + [1]}), concentration=50)
    study = study_of(people(lambda data: 0.55 - 0.8 * data["a"]))
    result = bs.analyze(study, evidence=evidence, **QUICK)
    (row,) = result.table.query("prior == 'evidence'").itertuples()
    assert row.log_p_reversal == pytest.approx(
        bs.bsv(study, bs.CovariateShift(by=["a"]), evidence).log_p_reversal
    )
    assert "concentration is set to 50" in prose(result)
    assert "Empirical(concentration=50)" in result.methods
    with pytest.raises(ValueError, match="holds none of the scanned"):
        bs.analyze(study, scan=["b"], evidence=evidence)


def test_a_table_of_estimates_needs_no_options(simulation):
    result = bs.analyze(simulation, scan=["x1"], draws=100)
    assert "bsv_low" not in result.table
    assert "from a table of 16 estimates" in result.methods


def test_it_pickles(analysis):
    assert repr(pickle.loads(pickle.dumps(analysis))) == repr(analysis)


def test_methods_state_the_conventions_priors_and_seed(nhefs, analysis):
    space = bs.Confounding(by=["age"], aggregate="sum", bounded=False, pool=15)
    result = bs.bsv(nhefs, space, bs.priors.TruncatedNormal(sigma=0.2), delta=0.1, draws=300, random_seed=77)
    text = bs.methods_paragraph(nhefs, result)
    for fact in (
        "1,566 rows",
        "Dropped 63",
        "age at 45 and 60",
        "0.1 or less",
        "summed over strata",
        "under 15",
    ):
        assert fact in text
    assert "TruncatedNormal(sigma=0.2)" in text
    assert "300 reversing draws and seed 77" in text
    assert "at or below 1" not in text
    assert "at or below 1" in analysis.methods
    assert "40 replicates of the study" in analysis.methods
    joint = bs.worst_case(nhefs, bs.Joint([bs.OutcomeShift(arm=1, where={"sex": 0}), bs.Confounding()]))
    assert re.search("Bernoulli KL.*hidden confounding.*sum of the parts", bs.methods_paragraph(nhefs, joint))
    assert "prior" not in bs.methods_paragraph(nhefs, joint)


def test_methods_refuse_another_studys_result(nhefs, analysis):
    with pytest.raises(ValueError, match="Pass the study that it was computed from"):
        bs.methods_paragraph(cases.simulation_study(), analysis.table)
    with pytest.raises(ValueError, match="lost its settings"):
        bs.methods_paragraph(nhefs, pd.DataFrame({"space": ["Confounding()"]}))


def test_the_report_is_one_file_in_which_labels_stay_text(tmp_path):
    data = people(lambda data: 0.55 - 0.8 * data["a"])
    data[HOSTILE[0]] = np.array(HOSTILE)[2 * data["a"] + data["b"]]
    result = bs.analyze(study_of(data, [HOSTILE[0]]), **QUICK)
    settings, windows = dict(matplotlib.rcParams), plt.get_fignums()
    result.save_report(tmp_path / "report.html")
    assert (matplotlib.rcParams, plt.get_fignums()) == (settings, windows)

    page = Page(tmp_path / "report.html")
    assert "script" not in page.tags
    assert HOSTILE[0] in page.text
    assert result.methods in page.text
    assert all(link.startswith(("#", "data:image/svg+xml")) for link in page.links)
    images = [
        ElementTree.fromstring(base64.b64decode(link.split(",")[1])) for link in page.links if link[0] != "#"
    ]
    assert any(all(label in "".join(image.itertext()) for label in HOSTILE[1:]) for image in images)
    assert page.text.index("The decision is") < page.text.index("Rankings within")
    assert "<script>" not in result._repr_html_()


def test_a_control_character_does_not_break_a_figure():
    data = people().rename(columns={"a": "a\x1b[31m"})
    page = bs.analyze(study_of(data, ["a\x1b[31m"]), **QUICK).page()
    images = [base64.b64decode(image) for image in re.findall(r"base64,([^\"]+)", page)]
    assert any("a?[31m" in "".join(root.itertext()) for root in list(map(ElementTree.fromstring, images)))


def test_a_failed_report_leaves_the_old_one(analysis, tmp_path, monkeypatch):
    (path := tmp_path / "report.html").write_text("old")
    monkeypatch.setattr(bs.plots, "shares", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        analysis.save_report(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_negative_fitted_mean_makes_the_whole_report_additive(tmp_path):
    data = people()
    data["c"] += 4 * data["z"] * data["a"] - 3 * data["b"] * data["z"]
    data["y"] = np.exp(data["c"] / 2) + data["z"]
    analysis = bs.analyze(study_of(data, ["a", "b", "c"], terms="main", extrapolate=True), **QUICK)
    analysis.save_report(tmp_path / "report.html")
    text = Page(tmp_path / "report.html").text
    assert data["y"].min() > 0
    assert "y has a negative fitted mean" in text
    assert "squared shifts of the counterfactual means" in analysis.methods
    assert "eps0" not in text


def test_only_the_verdicts_of_a_scan_are_left_to_the_sections(monkeypatch):
    scan = bs.scan

    def with_a_failure(*args, **options):
        table = scan(*args, **options)
        table.attrs["notes"].append("A replicate failed in the column 'ranking'.")
        return table

    monkeypatch.setattr("bayes_sens.report.rankings.scan", with_a_failure)
    analysis = bs.analyze(study_of(people()), delta=0.19, sizes=1, **QUICK | {"bootstrap": 20})
    *verdicts, failure = analysis.table.attrs["notes"]
    assert failure in prose(analysis)
    assert any("ranking" in note for note in verdicts)
    assert not any(note in prose(analysis) for note in verdicts if "ranking" in note)


def test_the_methods_name_the_cut_points_and_the_given_models():
    given = study_of(
        people().assign(e=0.5), ["a", "c"], bins={"c": [0.1234567]}, predictions={"propensity": "e"}
    )
    text = bs.methods_paragraph(given, bs.adjust(given, bs.Confounding()))
    for fact in ("we cut c at 0.1234567.", "Propensity model: given", "Benchmark(strength=1, covariates="):
        assert fact in text


def test_alike_worst_cases_show_one_constant_violation_and_no_ranking():
    analysis = bs.analyze(study_of(people()), sizes=1, **QUICK)
    text = prose(analysis)
    confounding = text[text.index("Hidden confounding:") :]
    constant = bs.worst_case(analysis.study, bs.Confounding())
    assert "there is no ranking" in confounding
    assert constant.tipping_point in confounding
    rows = analysis.table.query("assumption == 'Confounding'")
    assert [len(bs.plots.data(bs.plots.ranking(rows, every=every))) for every in (False, True)] == [1, 2]
    plt.close("all")


def test_the_methods_of_a_table_of_means_claim_no_interval():
    means = pd.DataFrame({"a": [0, 0, 1, 1], "z": [0, 1] * 2, "y": [1.37, 2.11, 3.53, 5.19], "n": 40})
    study = study_of(means, ["a"], weights="n", weight_type="counts")
    assert "95% interval" not in bs.methods_paragraph(
        study, bs.worst_case(study, bs.CovariateShift(by=["a"]))
    )


@pytest.mark.parametrize(("estimator", "estimand"), [("imputation", "ate"), ("ipw", "ate"), ("aipw", "att")])
def test_a_positive_continuous_outcome_gets_a_report_in_ratios(tmp_path, estimator, estimand):
    data = people().assign(y=lambda data: 5 + data["y"] + data["c"].abs())
    study = study_of(data, estimator=estimator, estimand=estimand)
    bs.analyze(study, sizes=1, **QUICK).save_report(tmp_path / "report.html")
    text = Page(tmp_path / "report.html").text
    assert "the ratios eps0 and 1/eps1" in text
    assert "under constant confounding" in text
    assert "risks kept" not in text
