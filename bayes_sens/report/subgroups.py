"""What to show of a subgroup discovery, and of the matching and the whole-sample test before it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from bayes_sens import plots
from bayes_sens.core.display import Summary
from bayes_sens.report.section import Part
from bayes_sens.subgroups import Discovery, Matching, RosenbaumTest

GAMMAS = (1.0, 1.25, 1.5, 2.0, 3.0)


def discovery_parts(
    matching: Matching | None, overall: RosenbaumTest, found: Discovery, notes: Sequence[str]
) -> list[Part]:
    parts = []
    if matching is not None:
        caption = "Balance before and after matching. The dotted lines are at 0.1."
        parts.append(Part(matching._summary(), [(caption, partial(plots.balance, matching))]))
    test = replace(overall, notes=())._summary()  # the discovery says what was dropped
    parts.append(Part(replace(test, title=f"The whole sample: {test.title}")))

    figures = [("Each group's effect.", partial(plots.forest, found))]
    if found.tree is not None and len(found.tree) > 1:
        figures.append(("The tree whose leaves are the groups.", partial(plots.tree, found)))
    summary = found._summary()
    screening = f"Magnitude {found.magnitude}, {found.order} order, k = {found.k}. " if found.k else ""
    settings = f"{screening}Seed {found.random_seed}."
    parts.append(Part(replace(summary, sentences=[*notes, *summary.sentences, settings]), figures))

    gammas = sorted({*GAMMAS, found.gamma})
    counts = found.across_gamma(gammas).groupby("gamma")["selected"].sum()
    sentences = [
        "Gamma is how many times higher one matched unit's odds of treatment may be than another's, through "
        "what was not measured. 1 is no hidden bias.",
        f"Groups selected: {', '.join(f'{count:,} at Gamma {gamma:g}' for gamma, count in counts.items())}.",
    ]
    figure = "The groups selected at each Gamma.", partial(plots.selections, found, gammas=gammas)
    return [*parts, Part(Summary("Under more or less hidden bias", sentences), [figure])]
