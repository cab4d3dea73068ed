"""The assumptions that can fail. Each space binds to a study to make a Problem."""

from bayes_sens.spaces.base import Space, Stratified, bind, decision_of, undecided
from bayes_sens.spaces.confounding import Confounding
from bayes_sens.spaces.covariate import CovariateShift
from bayes_sens.spaces.joint import Joint
from bayes_sens.spaces.joint_law import JointLawShift
from bayes_sens.spaces.mean_shift import MeanShift
from bayes_sens.spaces.missing import MissingOutcomes
from bayes_sens.spaces.outcome import OutcomeShift
from bayes_sens.spaces.propensity import PropensityShift

__all__ = [
    "Confounding",
    "CovariateShift",
    "Joint",
    "JointLawShift",
    "MeanShift",
    "MissingOutcomes",
    "OutcomeShift",
    "PropensityShift",
    "Space",
    "Stratified",
    "bind",
    "decision_of",
    "undecided",
]
