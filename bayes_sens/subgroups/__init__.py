"""The frequentist companion: matching, Rosenbaum's bounds, and subgroup discovery under hidden bias."""

from bayes_sens.subgroups.bounds.rosenbaum import RosenbaumTest, amplify, rosenbaum_test
from bayes_sens.subgroups.bounds.submax import Submax, submax
from bayes_sens.subgroups.discovery.result import Discovery
from bayes_sens.subgroups.discovery.search import discover
from bayes_sens.subgroups.matching.design import match
from bayes_sens.subgroups.matching.result import Matching

__all__ = [
    "Discovery",
    "Matching",
    "RosenbaumTest",
    "Submax",
    "amplify",
    "discover",
    "match",
    "rosenbaum_test",
    "submax",
]
