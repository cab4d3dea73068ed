"""What a study says of how it was made."""

from dataclasses import replace

import numpy as np

from bayes_sens.core.checks import listing
from bayes_sens.study.overlap import effective_sizes, gaps, needed_arms, one_arm_levels
from bayes_sens.study.rows import Rows


def describe(rows: Rows) -> list[str]:
    source, sample, method = rows.source, rows.sample, rows.method
    adjusted = ", ".join(sample.covariates) or "nothing"
    if source.is_table:
        return [
            f"By {method.label}, from a table of {len(source.index):,} estimates by {adjusted}.",
            *source.notes,
        ]
    (controls, treated), effective = np.bincount(sample.treated, sample.count), effective_sizes(rows)
    sentences = [
        f"By {method.label}, on {len(source.index):,} rows ({treated:,.0f} treated, {controls:,.0f} controls), "
        f"adjusted for {adjusted}.",
        f"Once weighted to be alike, the arms have effective sizes of {effective[1]:,.0f} treated and "
        f"{effective[0]:,.0f} controls.",
        *source.notes,
        *models(rows),
    ]
    if lone := [label for arm in needed_arms(rows) for label, _ in one_arm_levels(rows, arm)]:
        sentences.append(f"One arm only, so the other is extrapolated: {listing(lone)}.")
    sentences += [f"The estimate rests on extrapolation: {problem}." for _, problem in gaps(rows)]
    return sentences


def models(rows: Rows) -> list[str]:
    """Name the models that the estimator uses, and the terms in them."""
    fitted, sentences = rows.fitted, []
    used = {name: fitted.model(name) for name in fitted if rows.method.uses(name)}
    if "mu0" in used:
        control, treated = used["mu0"].words, used["mu1"].words
        both = f"{control}, per arm" if control == treated else f"{control} (controls); {treated} (treated)"
        sentences.append(f"Outcome model: {both}.")
    if "propensity" in used:
        sentences.append(f"Propensity model: {used['propensity'].words}.")
    if all(model.design is None for model in used.values()) or (design := fitted.design) is None:
        return sentences
    # A model takes the added terms in order, while it has the rows or the events for them.
    taken = [int(np.searchsorted(design.ends, model.design.shape[1])) for model in used.values() if model.fit]
    wanted, design = design.added, replace(design, added=design.added[: max(taken, default=0)])
    if design.added:
        added = f"Added to the main effects, as the data demand: {'; '.join(design.in_words())}."
        if min(taken) < max(taken):
            added += " A model with too few rows or events takes only the first of them."
        sentences.append(added)
    elif wanted:
        sentences.append("The terms are main effects; there are too few rows or events for more.")
    elif design.covariates:
        chosen = "; the data demand no more" if fitted.supplied.terms == "auto" else ""
        sentences.append(f"The terms are main effects{chosen}.")
    levelled = {term[0].names[0] for term in design.added if "levels" in term[0].form}
    whole = [
        name for name, c in design.covariates.items() if c.values is not None and not (c.values % 1).any()
    ]
    if numbers := [name for name in whole if name not in levelled]:
        sentences.append(f"Whole numbers read as amounts, not as categories: {', '.join(numbers)}.")
    return sentences
