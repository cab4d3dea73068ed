"""The frequentist companion: matching, Rosenbaum's bounds, and subgroup discovery under hidden bias."""

from bayes_sens.subgroups._discover import discover
from bayes_sens.subgroups._discovery import Discovery
from bayes_sens.subgroups._match import match
from bayes_sens.subgroups._matching import Matching
from bayes_sens.subgroups._rosenbaum import RosenbaumTest, amplify, rosenbaum_test

__all__ = ["Discovery", "Matching", "RosenbaumTest", "amplify", "discover", "match", "rosenbaum_test"]
