"""The manual is true: its examples run, its links lead somewhere, and it names the whole API."""

import re
import shlex
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import bayes_sens as bs
from bayes_sens.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    namespace = {"__name__": "__main__"}
    for block in blocks(page, "python"):
        exec(compile(block, str(page), "exec"), namespace)
    plt.close("all")


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if "bayes-sens " in "".join(blocks(page, "sh"))],
    ids=lambda page: page.name,
)
def test_command_line_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "docs").mkdir()
    plt.switch_backend("agg")
    script = "".join(blocks(page, "sh")).replace("\\\n", " ")
    for command in re.findall(r'^(?:bayes-sens .*|python -c "(?:[^"\\]|\\.)*")', script, re.MULTILINE):
        program, *arguments = shlex.split(command, comments=True)
        if program == "python":
            exec(arguments[1], {})
        else:
            assert main(arguments + ["--bootstrap", "10"] * (arguments[0] in ("demo", "analyze"))) == 0
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(
        r"\]\((?!http)([^)#\s]*)(?:#([^)]*))?\)", page.read_text(encoding="utf-8")
    ):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_the_api_page_names_everything_public():
    text = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    names = [
        name for module in (bs, bs.priors, bs.subgroups, bs.plots, bs.datasets) for name in module.__all__
    ]
    assert [name for name in names if not re.search(rf"[`.]{name}\b", text)] == []
