"""The causal estimate whose assumptions are examined."""

from bayes_sens.study.study import Study

__all__ = ["Study"]
