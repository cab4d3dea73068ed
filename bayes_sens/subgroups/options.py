"""The options that several public calls share."""

import zlib

import numpy as np

from bayes_sens.core.checks import finite

SIDES = {"greater": (1,), "less": (-1,), "two-sided": (1, -1)}  # of each alternative
MAX_GAMMA = 1e6


def check_gamma(gamma: float) -> float:
    if not 1 <= finite("gamma", gamma) <= MAX_GAMMA:
        raise ValueError(
            f"gamma must be at least 1 and at most {MAX_GAMMA:,.0f}; got {gamma!r}. It bounds the ratio of two "
            "matched units' odds of treatment: 1 is no hidden bias, and 2 allows twice the odds."
        )
    return float(gamma)


def generator(seed: int, purpose: str) -> np.random.Generator:
    """A stream of its own, so that keys stay independent of data simulated or matched with the same seed."""
    return np.random.default_rng([seed, zlib.crc32(purpose.encode())])
