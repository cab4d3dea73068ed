"""Priors fitted to outside evidence."""

from bayes_sens.priors.empirical.fitting import EmpiricalFit
from bayes_sens.priors.empirical.prior import Empirical

__all__ = ["Empirical", "EmpiricalFit"]
