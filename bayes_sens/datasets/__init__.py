"""Public studies and a simulation to try the package on, each as a new plain DataFrame.

The sources and their licences are in ``CREDITS.md`` beside this file.
"""

from bayes_sens.datasets.simulated import simulation, simulation_table
from bayes_sens.datasets.studies import card, cps, diabetes_counts, nhefs, nsw

__all__ = ["card", "cps", "diabetes_counts", "nhefs", "nsw", "simulation", "simulation_table"]
