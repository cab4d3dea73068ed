"""Count the evidence by population and by the strata of a block, and account for every row left out."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayes_sens.core.blocks import Block, Shares
from bayes_sens.core.checks import listing
from bayes_sens.core.columns import MISSING, Covariate
from bayes_sens.core.options import option
from bayes_sens.priors.empirical.evidence import Evidence

MAX_CELLS = 10_000_000


@dataclass(frozen=True, eq=False)
class Tally:
    people: np.ndarray  # by population and stratum; for a survey, the effective number
    events: np.ndarray | None
    missing: float  # the share of the evidence's weight that lacks a value
    outside: float  # the share that lies in no stratum of the study
    gaps: dict[str, int]  # missing values per column
    foreign: list[str]  # levels that the study lacks


def tally(evidence: Evidence, block: Block, arm: int | None, missing: str) -> Tally:
    """`arm` is the arm of every row, where the evidence has no column to say so."""
    strata, shape = block.axis, (len(evidence.populations), len(block.axis))
    if shape[0] * shape[1] > MAX_CELLS:
        raise ValueError(
            f"{shape[0]:,} populations by {shape[1]:,} strata pass the limit of {MAX_CELLS:,} cells. "
            "Use a coarser group or fewer covariates."
        )
    _check_group(evidence, block)
    wanted = _conditions(evidence, block, arm)
    needed = [*strata.covariates.values(), *(covariate for covariate, _ in wanted)]
    outcome = _indicator(block.subject["outcome"]) if block.subject and evidence.events is None else None
    codes = {c.name: evidence.coded(c).codes for c in [*needed, *([outcome] if outcome else [])]}
    if outcome:
        _require_indicator(evidence, outcome)

    relevant = np.ones(len(evidence.weight), bool)
    for covariate, code in wanted:
        relevant &= (codes[covariate.name] == code) | (codes[covariate.name] == MISSING)
    blanks = {evidence.column_of(name): column == MISSING for name, column in codes.items()}
    if evidence.margin is not None:  # a blank there means that the row reports another subgroup
        relevant &= ~np.any([~relevant, *blanks.values()], axis=0)
    if not relevant.any():
        raise ValueError(
            f"No row of the evidence gives {block.noun} by {listing(codes)} together. "
            "Use a space that the evidence covers, or another prior for this one."
        )
    blanks[", ".join(evidence.group) or "group"] = evidence.population == MISSING
    gaps = {name: count for name, blank in blanks.items() if (count := int((blank & relevant).sum()))}
    if gaps and missing == "raise":
        raise ValueError(
            f"The evidence has missing values: {', '.join(f'{n:,} in {name!r}' for name, n in gaps.items())}. "
            f"Fill them, or pass {option('missing', 'drop')} to leave those rows out where the column is used."
        )
    incomplete = relevant & np.any(list(blanks.values()), axis=0)
    known = np.all([relevant & ~incomplete, *(column >= 0 for column in codes.values())], axis=0)

    stratum = np.full(len(known), -1)
    located = {name: Covariate(name, codes[name][known], c.levels) for name, c in strata.covariates.items()}
    stratum[known] = strata.locate(located, int(known.sum()))
    if evidence.margin is not None:
        relevant &= _one_margin(evidence, relevant, stratum)
    used = np.flatnonzero(relevant & (stratum >= 0))
    if not len(used):
        raise ValueError(
            f"No complete row of the evidence lies in the study's strata, {listing(strata.index)}. "
            f"Check its labels and units, and use {option('recode')} to convert them."
        )

    weight, population = evidence.weight[used], evidence.population[used]
    cell = population * shape[1] + stratum[used]

    def summed(values: np.ndarray) -> np.ndarray:
        return np.bincount(cell, values, shape[0] * shape[1]).reshape(shape)

    people, events = summed(weight), None
    if outcome:
        events = summed(weight * codes[outcome.name][used])
    elif block.subject and evidence.events is not None:
        events = summed(evidence.events[used])
    if evidence.sampled:  # Kish's effective size, of each population or, for a rate, of each cell
        total, squares = people, summed(weight**2)
        if events is None:
            total, squares = (part.sum(axis=1, keepdims=True) for part in (total, squares))
        factor = np.divide(total, squares, out=np.zeros(total.shape), where=total > 0)
        # Rounding keeps the order of the rows, and the scale of the weights, out of the fit's last digits.
        people, events = (people * factor).round(7), None if events is None else (events * factor).round(7)

    whole = evidence.weight[relevant].sum()
    return Tally(
        people,
        events,
        float(evidence.weight[relevant & incomplete].sum() / whole),
        float(evidence.weight[relevant & ~incomplete & (stratum < 0)].sum() / whole),
        gaps,
        [f"{c.name}={level}" for c in strata.covariates.values() for level in evidence.coded(c).foreign],
    )


def _indicator(name: str) -> Covariate:
    return Covariate(name, levels=("0", "1"))


def _require_indicator(evidence: Evidence, column: Covariate) -> None:
    if foreign := evidence.coded(column).foreign:
        raise ValueError(
            f"The evidence's {evidence.column_of(column.name)!r} must be 0 or 1 but has {listing(foreign)}. "
            f"Convert those with {option('recode')}, or remove their rows."
        )


def _conditions(evidence: Evidence, block: Block, arm: int | None) -> list[tuple[Covariate, int]]:
    """Return the levels that a row must have to speak of this block's outcome."""
    if isinstance(block, Shares):
        return []
    if not block.subject:
        raise ValueError(f"Empirical serves shares of strata and outcome rates, not {block.noun}. Use Beta.")
    wanted = [(covariate, covariate.code_of(level)) for covariate, level in block.subject["where"].values()]
    treatment = _indicator(block.subject["treatment"])
    if evidence.column_of(treatment.name) in evidence.data:
        if arm is not None:
            raise ValueError(f"The evidence gives each row's {treatment.name!r}, so leave out arm=.")
        _require_indicator(evidence, treatment)
        return [*wanted, (treatment, block.subject["arm"])]
    if arm is None:
        raise ValueError(
            f"The evidence has no column {treatment.name!r}, so its arm is unknown. If every row is of one arm, "
            f"say which with arm=0 or arm=1. Otherwise name the column with columns={{{treatment.name!r}: ...}}."
        )
    if arm != block.subject["arm"]:
        raise ValueError(f"This evidence is of arm {arm}, and the space shifts the other. Use another prior.")
    return wanted


def _check_group(evidence: Evidence, block: Block) -> None:
    """Refuse a covariate that the group fixes, under its own name or another: populations differ by design."""
    count = len(evidence.populations)
    for name, covariate in block.axis.covariates.items():
        fixed = evidence.column_of(name) in evidence.group
        if not fixed and isinstance(block, Shares) and count > 1:
            codes = evidence.coded(covariate).codes
            rows = (codes >= 0) & (evidence.population >= 0)
            occurs = np.zeros((count, len(covariate.levels)), bool)
            occurs[evidence.population[rows], codes[rows]] = True
            fixed = bool(occurs.sum(axis=1).max() == 1 and occurs.any(axis=0).sum() > 1)
        if fixed:
            raise ValueError(
                f"The group {listing(evidence.group)} overlaps the space's {name!r}: each population has one "
                f"level of it, so their spread says nothing. Leave {name!r} out of the strata, choose another group, "
                f"or give {option('concentration')} and no group."
            )


def _one_margin(evidence: Evidence, rows: np.ndarray, stratum: np.ndarray) -> np.ndarray:
    """Subgroup tables report the same people several times. Keep each cell's fullest pattern of blanks."""
    table = pd.DataFrame({"population": evidence.population, "stratum": stratum, "margin": evidence.margin})
    cell = ["population", "stratum"]
    totals = table.assign(people=evidence.weight)[rows].groupby([*cell, "margin"])["people"].sum()
    return pd.MultiIndex.from_frame(table).isin(totals.groupby(cell).idxmax())
