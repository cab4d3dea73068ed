"""Importance sampling from a prior tilted towards reversals: a Dirichlet or independent laws, at any rarity."""

from bayes_sens.sampling.tilted.sampler import UnsuitedError, applies, certain, sample

__all__ = ["UnsuitedError", "applies", "certain", "sample"]
