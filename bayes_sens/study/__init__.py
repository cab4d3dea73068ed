"""The causal estimate whose assumptions are examined."""

from bayes_sens.study.fitted import Study

__all__ = ["Study"]
