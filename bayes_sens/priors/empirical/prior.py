"""A prior fitted to outside evidence: read it once, tally it by a space's strata, and fit a law."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal

from bayes_sens.core.blocks import Block, Risks, Shares
from bayes_sens.core.checks import choice, names, positive, whole
from bayes_sens.core.columns import are_counts, as_frame, complete_rows, row_weights
from bayes_sens.core.options import option
from bayes_sens.priors.builtin import BuiltIn
from bayes_sens.priors.empirical.evidence import Recoding, read_evidence
from bayes_sens.priors.empirical.fitting import EmpiricalFit, FittedLaw, fit_law
from bayes_sens.priors.empirical.tally import tally
from bayes_sens.priors.laws import Law
from bayes_sens.study import Study


class Empirical(BuiltIn):
    """A prior on shares or outcome rates, fitted anew to evidence in each space that it meets.

    The evidence is counted by the study's own strata and cut points within each population g. For shares,
    p_g ~ Dirichlet(k m) and the counts are multinomial. For rates, each stratum's rate is
    Beta(k m_s, k (1 - m_s)) and the events are binomial. The mean m and the concentration k maximise the
    likelihood, so k measures how much populations differ beyond their sampling noise.

    Parameters
    ----------
    evidence
        Rows of people, of cells with `counts`, or of subgroup results with `events` and `totals`.
    group
        The column, or columns, that name each row's population. Three or more populations are needed.
    concentration
        Sets k instead of fitting it. The evidence then gives only the mean, and needs no `group`.
    weights, weight_type
        A column of survey weights. They set the shares; the sample size is Kish's effective one. Whole
        numbers could be counts of people too, so they need `weight_type`.
    counts
        A column of numbers of people. The table is then the same as its expanded rows.
    events, totals
        The columns of a table of subgroup results. In it, a blank covariate means "not split by this".
    arm
        For outcome evidence without a treatment column, the arm that all of it describes.
    columns
        The evidence's name for each study column that it names differently, as in ``{"sex": "Gender"}``.
    recode
        Per column, a dict from the evidence's labels to the study's, or a function of one value, as in
        ``{"sex": {"male": 0, "female": 1}}``. None marks a value as missing.
    missing
        "drop" leaves out, and reports, the rows that lack a value that a space needs.

    References
    ----------
    Dhawan et al. (2026), arXiv 2605.07993, section 6.1: the empirical BSV.

    Examples
    --------
    >>> prior = bs.priors.Empirical(bs.datasets.nhefs(), group="education")
    >>> len(prior.fit(study, bs.CovariateShift(by=["age"])).table)
    3
    """

    _suits = (Shares, Risks)

    def __init__(
        self,
        evidence: Any,
        *,
        group: str | Sequence[str] | None = None,
        concentration: float | None = None,
        weights: str | None = None,
        weight_type: Literal["auto", "counts", "sampling"] = "auto",
        counts: str | None = None,
        events: str | None = None,
        totals: str | None = None,
        arm: int | None = None,
        columns: Mapping[str, str] | None = None,
        recode: Mapping[str, Recoding] | None = None,
        missing: Literal["raise", "drop"] = "raise",
    ) -> None:
        choice("weight_type", weight_type, ("auto", "counts", "sampling"))
        choice("missing", missing, ("raise", "drop"))
        groups = () if group is None else names("group", group)
        if not groups and concentration is None:
            raise ValueError(
                f"Give {option('group')}, the column that splits the evidence into three or more populations, "
                f"or {option('concentration')}, the size of a sample whose spread the prior should have."
            )
        for keyword, mapping in (("columns", columns), ("recode", recode)):
            if not isinstance(mapping, Mapping | None):
                raise TypeError(f"{keyword} must be a dict keyed by column name; got {mapping!r}.")
        size = _size_column(weights, counts, events, totals)
        evidence = as_frame(evidence)
        sampled = weights is not None and not are_counts(
            weights, row_weights(complete_rows(evidence, [weights])[0][weights]), weight_type
        )
        self._concentration = None if concentration is None else positive("concentration", concentration)
        self._arm = None if arm is None else whole("arm", arm, 0, 1)
        self._missing = missing
        self._evidence = read_evidence(
            evidence,
            group=groups,
            size=size,
            sampled=sampled,
            events=events,
            columns=columns or {},
            recode=recode or {},
            missing=missing,
        )
        self._fits: dict[Hashable, FittedLaw] = {}

    def holds(self, covariate: str) -> bool:
        """Whether the evidence has a column for a covariate of the study, other than its group."""
        evidence = self._evidence
        return evidence.column_of(covariate) in set(evidence.data) - set(evidence.group)

    def fit(self, study: Study, space: Any) -> EmpiricalFit:
        """Return the prior that `bsv` would use in this space, beside the evidence for it."""
        problem = space.bind(study)
        if problem.parts:
            raise ValueError("Each part of a Joint has a prior of its own. Fit one part at a time.")
        (block,) = problem.blocks
        self.law(block)  # refuses the spaces that it does not suit
        return EmpiricalFit._from(problem.name, block, self._fitted(block), self._evidence.populations)

    def _law(self, block: Block) -> Law:
        if block.per_arm:
            raise ValueError(
                "Evidence describes one arm at a time. Use a Joint of an OutcomeShift for each arm."
            )
        return self._fitted(block).law

    def _fitted(self, block: Block) -> FittedLaw:
        key = _identity(block)
        if key not in self._fits:
            counted = tally(self._evidence, block, self._arm, self._missing)
            self._fits[key] = fit_law(self._evidence, block, counted, self._concentration)
        return self._fits[key]

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_fits": self._fits.copy()}  # another thread may be adding to it

    def __repr__(self) -> str:
        group = list(self._evidence.group)
        shown = [f"group={group[0] if len(group) == 1 else group!r}"] if group else []
        if self._concentration is not None:
            shown.append(f"concentration={self._concentration:g}")
        return f"Empirical({', '.join(shown)})"


def _size_column(
    weights: str | None, counts: str | None, events: str | None, totals: str | None
) -> str | None:
    for keyword, name in {"weights": weights, "counts": counts, "events": events, "totals": totals}.items():
        if not isinstance(name, str | None):
            raise TypeError(f"{keyword} must be the name of a column, not {type(name).__name__}.")
    if (events is None) != (totals is None):
        raise ValueError("A table of subgroup results needs both events= and totals=.")
    given = [name for name in (weights, counts, totals) if name is not None]
    if len(given) > 1:
        raise ValueError("weights, counts and totals each say what a row stands for. Give only one.")
    return given[0] if given else None


def _identity(block: Block) -> Hashable:
    """Return all that a fit depends on. Bootstrap replicates, which differ only in their sums, share it."""
    covariates, subject = block.axis.covariates.values(), dict(block.subject)
    where = subject.pop("where", {}).values()
    return (
        type(block).__name__,
        tuple((c.name, c.levels, c.cuts, None if c.codes is None else c.codes.tobytes()) for c in covariates),
        block.axis.stratum_of.tobytes(),
        block.axis.pooled,
        tuple(subject.items()),
        tuple((c.name, c.levels, c.cuts, c.code_of(level)) for c, level in where),
    )
