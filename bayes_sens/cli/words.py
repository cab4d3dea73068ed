"""The library's options in the command line's words, and text that is safe to print."""

import re
import shlex
from argparse import Namespace
from collections.abc import Mapping
from typing import Any

from bayes_sens.core.options import Spelling, as_keyword

_RENAMED = {"random_seed": "seed"}
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def as_flags(options: Namespace, prefix: str = "") -> Spelling:
    """Spell an option as this command's flag. With a prefix, the flags that have it come first."""

    def spell(name: str, value: Any) -> str:
        own = _RENAMED.get(name, name)
        known = [flag for flag in (prefix + own, own, f"evidence_{own}") if flag in options]
        if not known:
            return f"Python's {as_keyword(name, value)}"
        flag = f"--{known[0].replace('_', '-')}"
        if value is False:
            return f"no {flag}"
        return shlex.join([flag, *([] if value is None or value is True else _arguments(name, value))])

    return spell


def _arguments(name: str, value: Any) -> list[str]:
    if not isinstance(value, Mapping):
        values = value if isinstance(value, list | tuple) else [value]
        return ["..." if entry is ... else str(entry) for entry in values]
    words = []
    for column, entry in value.items():
        if isinstance(entry, Mapping):  # sex:male=0
            words += [f"{column}:{change}" for change in _arguments(name, entry)]
        else:
            quantiles = "q" if name == "bins" and isinstance(entry, int) else ""
            words.append(f"{column}={quantiles}{','.join(_arguments(name, entry))}")
    return words


def printable(text: str) -> str:
    """Spell out the control characters that a label could use to rewrite the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def one_line(text: str) -> str:
    return printable(" ".join(text.splitlines()))
