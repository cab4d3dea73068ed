"""Find the dummy columns that are one factor, so that they can be left out together."""

import re
from collections.abc import Mapping
from os.path import commonprefix

import numpy as np

from bayes_sens.core.columns import Covariate, label_key

EXPECTED = 5  # people in both of two columns if they were independent, from which none is no chance


def factors(covariates: Mapping[str, Covariate], count: np.ndarray) -> dict[str, tuple[str, ...]]:
    """Group the 0/1 columns of which nobody has two. Every other covariate is a factor alone."""
    people = np.nan_to_num(count, nan=EXPECTED)
    dummies = {
        name: np.asarray(c.codes) == 1
        for name, c in covariates.items()
        if tuple(map(label_key, c.levels)) == ("0", "1")
    }
    groups: list[tuple[list[str], np.ndarray]] = []
    for name in sorted(dummies, key=lambda name: (-people @ dummies[name], name)):
        own = dummies[name]
        open_to = [(names, taken) for names, taken in groups if not (taken & own).any()]
        alike = [(names, taken) for names, taken in open_to if _stem([names[0], name])]
        sure = [pair for pair in open_to if (people @ pair[1]) * (people @ own) >= EXPECTED * people.sum()]
        if chosen := alike or sure:
            chosen[0][0].append(name)
            chosen[0][1][own] = True
        else:
            groups.append(([name], own.copy()))
    group_of = {name: tuple(n for n in covariates if n in names) for names, _ in groups for name in names}
    members = list(dict.fromkeys(group_of.get(name, (name,)) for name in covariates))
    stems = [_stem(list(names)) if len(names) > 1 else names[0] for names in members]
    return {
        stem if stem and (stems.count(stem) == 1 or len(names) == 1) else " + ".join(names): names
        for stem, names in zip(stems, members, strict=True)
    }


def _stem(names: list[str]) -> str:
    """Return the name before a separator or a number that all start with, as in race_1 and race_2."""
    shared = commonprefix(names)  # noqa: RUF071  # these are not paths
    if all(name.removeprefix(shared).isdigit() for name in names):
        return re.sub(r"[\W_]*\d*$", "", shared)
    return re.sub(r"[\W_]*[^\W_]*$", "", shared)
