"""Importance sampling from a prior tilted towards reversals: Dirichlet, Beta and normal, at any rarity."""

from bayes_sens.sampling.tilted.sampler import applies, sample

__all__ = ["applies", "sample"]
