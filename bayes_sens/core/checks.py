"""Check the options that users pass."""

import math
import secrets
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import Any


def listing(items: Iterable[Any], most: int = 6) -> str:
    """Quote the first few items for a message."""
    shown = [repr(str(item)) for item in items]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")


def choice(name: str, value: Any, allowed: Collection[str]) -> None:
    if not isinstance(value, str) or value not in allowed:
        raise ValueError(f"{name} must be one of {listing(allowed, 20)}; got {value!r}.")


def finite(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise ValueError(f"{name} must be a finite number; got {value!r}.")
    return float(value)


def positive(name: str, value: Any) -> float:
    if finite(name, value) <= 0:
        raise ValueError(f"{name} must be above 0; got {value!r}.")
    return float(value)


def whole(name: str, value: Any, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        raise ValueError(f"{name} must be a whole number from {least:,} to {most:,}; got {value!r}.")
    return int(value)


def names(option: str, value: str | Iterable[str]) -> tuple[str, ...]:
    """Accept one name or several, each at most once."""
    if not isinstance(value, Iterable):
        raise TypeError(f"{option} must be a list of column names; got {value!r}.")
    given = (value,) if isinstance(value, str) else tuple(value)
    if odd := [name for name in given if not isinstance(name, str)]:
        raise TypeError(
            f"{option} must be names in text, and {odd[0]!r} is not. Try data.rename(columns=str)."
        )
    if repeated := {name for name in given if given.count(name) > 1}:
        raise ValueError(f"{option} repeats {listing(sorted(repeated))}. Name each once.")
    return given


def fraction(name: str, value: Any) -> float:
    if not 0 < finite(name, value) < 1:
        raise ValueError(f"{name} must be between 0 and 1; got {value!r}.")
    return float(value)


def seed(value: Any) -> int:
    """Return the user's seed, or a fresh one that the result can record."""
    return secrets.randbits(32) if value is None else whole("random_seed", value, 0, 2**63 - 1)
