"""Many analyses at once: scans with their sampling uncertainty, curves, and where to collect data."""

from bayes_sens.ranking.curves import delta_curve, prior_curve
from bayes_sens.ranking.information import value_of_information
from bayes_sens.ranking.scans import scan

__all__ = ["delta_curve", "prior_curve", "scan", "value_of_information"]
