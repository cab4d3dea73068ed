"""Name an option in a message as its reader would type it: a keyword in Python, a flag on the command line."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

Spelling = Callable[[str, Any], str]


def as_keyword(name: str, value: Any) -> str:
    shown = "" if value is None else f'"{value}"' if isinstance(value, str) else _typed(value)
    return f"{name}={shown}"


def _typed(value: Any) -> str:
    """Return a value's repr, with dots for what the reader must fill in."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_typed(entry)}" for key, entry in value.items()) + "}"
    return "..." if value is ... else repr(value)


_spelling: ContextVar[Spelling] = ContextVar("spelling", default=as_keyword)


def option(name: str, value: Any = None) -> str:
    """Return an option, with the value to give it if there is one, as in missing="drop"."""
    return _spelling.get()(name, value)


@contextmanager
def spelt(spelling: Spelling) -> Iterator[None]:
    token = _spelling.set(spelling)
    try:
        yield
    finally:
        _spelling.reset(token)
