"""The report: one HTML page, with its figures inside it."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from typing import Any

import jinja2
import matplotlib.style
from matplotlib.figure import Figure

from bayes_sens import plots
from bayes_sens.core.display import Summary, format_number
from bayes_sens.plots.canvas import detached
from bayes_sens.report.rankings import Rankings
from bayes_sens.report.section import Part, Section
from bayes_sens.report.verdict import Verdict

ROWS_SHOWN = 10

# The browser draws the text, in any script, and a fixed salt makes the file the same from run to run.
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "bayes_sens"}


def analysis_page(verdict: Verdict, rankings: Rankings, methods: str) -> str:
    study, opening = verdict.study, verdict.summary()
    pictures: list[tuple[str, Callable[[], Any]]] = []
    if verdict.adjusted:
        caption = "Where the effect could be, allowing for sampling error and for each source of doubt."
        pictures.append((caption, partial(plots.sources, verdict.adjusted)))
    if verdict.adjusted and verdict.benchmark:
        caption = (
            "A hidden confounder may be stronger than any that was measured. This shows what that would do."
        )
        pictures.append((caption, partial(plots.strength, study, delta=verdict.delta)))
    caption = "The estimate under constant confounding, and the confounding from omitting a covariate."
    contour = caption, partial(plots.eps_contour, study, delta=verdict.delta)
    caption = (
        "Balance and overlap. The arms are alike where the squares are in the band and the histograms meet."
    )
    parts = [
        Part(replace(opening, title="Verdict"), pictures),
        Part(study._summary(), [(caption, partial(plots.overlap, study))] if study.covariates else []),
        Part(rankings.key()),
        *(Part(section.summary(ROWS_SHOWN), _figures(section, contour)) for section in rankings.sections),
        Part(Summary("Methods", [methods])),
    ]
    return page(opening.title, parts)


def _figures(section: Section, contour: tuple[str, Callable[[], Any]]) -> list[tuple[str, Callable[[], Any]]]:
    figures: list[tuple[str, Callable[[], Any]]] = []
    if section.first.reachable and not section.constant and len(section.table) > 1:
        figures.append(
            ("The spaces with the highest BSV.", partial(plots.ranking, section.table, top=ROWS_SHOWN))
        )
    if section.first.reachable:
        caption = (
            "The violation described above: as assumed, in the worst case, and in the prior's reversals."
        )
        figures.append((caption, partial(plots.shares, section.first, top=16)))
    return [*figures, contour] if section.table["assumption"].iloc[0] == "Confounding" else figures


def page(title: str, parts: Sequence[Part]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"image": _image, "cell": _cell}
    return environment.get_template("page.html").render(
        title=title, parts=parts, version=version("bayes_sens")
    )


def _cell(value: object) -> str:
    return format_number(value) if isinstance(value, float) else str(value)


def _image(draw: Callable[[], Any]) -> str:
    """Draw a figure as a data URL. As an image, an SVG can neither run a script nor affect the page."""
    file = io.BytesIO()
    with (
        matplotlib.style.context(["default", _STYLE]),
        warnings.catch_warnings(),
        detached(Figure()) as figure,
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        draw()
        figure.savefig(file, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    return f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}"
