"""The report: one HTML page, with its figures inside it."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import jinja2
import matplotlib.style
from matplotlib.figure import Figure

from bayes_sens import plots
from bayes_sens.core.display import Summary, format_number
from bayes_sens.plots.canvas import detached
from bayes_sens.report.section import Part, Section

if TYPE_CHECKING:
    from bayes_sens.report.analysis import Analysis

ROWS_SHOWN = 10

# The browser draws the text, in any script, and a fixed salt makes the file the same from run to run.
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "bayes_sens"}


def analysis_page(analysis: "Analysis") -> str:
    study, parts = analysis.study, []
    for section in analysis._sections:
        figures = _figures(section)
        if section.yardsticks and not section.first.conventions["additive"]:
            caption = (
                "The estimate under constant confounding, and the confounding from omitting a covariate."
            )
            figures.append((caption, partial(plots.eps_contour, study, delta=analysis.delta)))
        parts.append(Part(section.summary(ROWS_SHOWN), figures))
    first = [Part(analysis._summary()), Part(analysis._key())]
    title = f"Sensitivity of the effect of {study.treatment} on {study.outcome}"
    return page(title, [*first, *parts, Part(Summary("Methods", [analysis.methods]))])


def _figures(section: Section) -> list[tuple[str, Callable[[], Any]]]:
    if not section.first.reachable:
        return []
    return [
        ("The spaces with the highest BSV.", partial(plots.ranking, section.table, top=ROWS_SHOWN)),
        (
            "The first row by stratum: as assumed, in the worst case, and in the prior's reversals.",
            partial(plots.shares, section.first, top=16),
        ),
    ]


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
