"""A prior on an outcome that is sometimes recorded wrongly."""

from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

import numpy as np

from bayes_sens.core.blocks import UNDER, Block, Risks
from bayes_sens.core.checks import finite
from bayes_sens.priors.choice import GAIN
from bayes_sens.priors.confounder import Composed
from bayes_sens.priors.context import PriorContext

ROUNDING = 1e-12
TRIAL_DRAWS = 4000


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Misclassification(Composed):
    """A recorded risk m is truly (m + Sp - 1) / (Se + Sp - 1). This is a prior for ``OutcomeShift(arm="both")``.

    The correction also multiplies each arm's sampling error by 1 / (Se + Sp - 1). The recorded risks must lie from
    1 - Sp to Se in every stratum: numbers that break this are refused, and such draws are left out.

    Parameters
    ----------
    sensitivity, specificity
        Se, the chance that an event is recorded, and Sp, the chance that its absence is. Each is a number or a scalar
        distribution, with one draw for both arms; or a pair of them, for (control, treated).

    Examples
    --------
    >>> prior = bs.priors.Misclassification(sensitivity=0.85, specificity=0.95)
    >>> round(bs.adjust(study, bs.OutcomeShift(arm="both"), prior).estimate / study.estimate, 6)
    1.25
    """

    sensitivity: Any
    specificity: Any

    def __post_init__(self) -> None:
        for name in (field.name for field in fields(self)):
            if isinstance(given := getattr(self, name), list | tuple):
                if len(given) != 2:
                    raise ValueError(
                        f"{name} must be one value, or a pair for (control, treated); got {given!r}."
                    )
                object.__setattr__(self, name, tuple(given))
            for value in self._by_arm(name):
                if isinstance(value, Real | str | None) and not 0 < finite(name, value) <= 1:
                    raise ValueError(
                        f"{name} must be above 0 and at most 1; got {value!r}. Write 90% as 0.9."
                    )
        for se, sp in zip(self._by_arm("sensitivity"), self._by_arm("specificity"), strict=True):
            if isinstance(se, Real) and isinstance(sp, Real) and float(se) + float(sp) <= 1 + ROUNDING:
                raise ValueError(
                    f"A sensitivity of {se!r} and a specificity of {sp!r} make the record no better than chance. "
                    "They must sum to more than 1."
                )

    def __call__(self, context: PriorContext) -> Any:
        import pymc as pm
        import pytensor.tensor as pt

        recorded = self._recorded(context.block)
        se, sp = (self._drawn(field.name, context)[:, None] for field in fields(self))
        inside = (recorded <= se + ROUNDING) & (recorded >= 1 - sp - ROUNDING)
        possible = pt.all(inside & (se <= 1) & (sp <= 1) & (se + sp > 1))
        self._require_some(possible, recorded)
        gain = pm.Deterministic(GAIN, 1 / pt.where(possible, se + sp - 1, 1.0)[:, 0], dims="arm")
        # The coordinates are the model's risks, from which AIPW's can differ a little.
        risks = context.assumed + (gain[:, None] * (recorded + sp - 1) - recorded)
        return pt.where(possible, risks.clip(0, 1), -1.0)  # an impossible draw is outside the space

    def _by_arm(self, name: str) -> tuple[Any, ...]:
        return given if isinstance(given := getattr(self, name), tuple) else (given, given)

    def _drawn(self, name: str, context: PriorContext) -> Any:
        import pytensor.tensor as pt

        if isinstance(given := getattr(self, name), tuple):
            values = [self.scalar(f"{name}{arm}", context, each) for arm, each in enumerate(given)]
        else:
            values = [self.scalar(name, context)] * 2
        if any(value.ndim for value in values):
            raise ValueError(
                f"{name} must be one number for all strata. For the arms to differ, give a pair."
            )
        return pt.stack(values)

    def _require_some(self, possible: Any, recorded: np.ndarray) -> None:
        """A function may hold data that plain draws would ignore, so the sampler checks those."""
        from bayes_sens.priors.custom.batched import Batched

        given = [value for field in fields(self) for value in self._by_arm(field.name)]
        if any(map(callable, given)) or all(isinstance(value, Real) for value in given):
            return
        if not Batched([possible])(TRIAL_DRAWS, rng=np.random.default_rng(0))[0].any():
            raise ValueError(
                f"The recorded risks rule out all {TRIAL_DRAWS:,} draws of {self!r}. Give it mass on a sensitivity "
                f"from {recorded.max():.3g} to 1 and a specificity from {1 - recorded.min():.3g} to 1, or use fewer "
                "strata."
            )

    def _recorded(self, block: Block) -> np.ndarray:
        """Return the study's risks by arm and stratum, unless they rule out a number that was given."""
        if not (isinstance(block, Risks) and block.per_arm and "outcome" in block.subject):
            raise ValueError(
                'Misclassification is a prior for OutcomeShift(arm="both") and an outcome of 0 or 1. This space is '
                f"{block.space!r}, whose coordinates are {block.holds}."
            )
        risks = (np.array(block.axis.sums.means) / block.axis.sums.share).clip(0, 1)
        for name, least in (("sensitivity", risks), ("specificity", 1 - risks)):
            for arm, value in enumerate(self._by_arm(name)):
                if (
                    isinstance(value, Real)
                    and value < least[arm, item := int(least[arm].argmax())] - ROUNDING
                ):
                    raise ValueError(
                        f"The recorded risk {UNDER[arm]}{block.place(item)} is {risks[arm, item]:.3g}, which rules out "
                        f"a {name} of {value!r}. Give one above {least[arm, item]:.4g}"
                        + (", or use fewer strata." if len(block.axis) > 1 else ".")
                    )
        return risks
