"""The library's advice in the command line's words, and text that is safe to print."""

import re
from argparse import Namespace

_RENAMED = {"random_seed": "seed", "NA values": "na_values"}
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_ADVICE = re.compile(
    r"""
      (?<!\w)'[^']*'(?!\w)                                         # a user's label, which stays
    | \b[A-Z]\w+\([^()]*\)                                         # and so does the name of a prior
    | \b(?P<mapping>bins|columns|recode)=\{'(?P<key>[^']*)':\ (?:\{'(?P<old>[^']*)':\ )?(?P<entry>[^}]*)\}+
    | \b(?P<keyword>\w+)=(?:["'](?P<text>[^"']*)["']|(?=[\s.,]|$))
    | (?:(?<=with\ )|(?<=space\ )|(?<=or\ ))(?P<count>pool)=(?P<number>\d+)
    | \b[Tt]he\ (?P<option>NA\ values|\w+)\ option\b
    | ^(?P<subject>\w+)(?=\ (?:must|names|repeats|\(unless)\ )
    """,
    re.VERBOSE,
)


def in_flags(message: str, options: Namespace, prefix: str = "") -> str:
    """Rewrite keywords such as missing="drop" as flags. With a prefix, the flags that have it come first."""

    def reworded(match: re.Match[str]) -> str:
        name = (
            match["mapping"]
            or match["keyword"]
            or match["count"]
            or match["option"]
            or match["subject"]
            or ""
        )
        name = _RENAMED.get(name, name)
        known = [dest for dest in (prefix + name, name, f"evidence_{name}") if dest in options]
        if not known:
            return match[0]
        value = match["text"] or match["number"]
        if match["mapping"]:
            entry = "q" * (name == "bins") + match["entry"]
            value = f"{':'.join(filter(None, [match['key'], match['old']]))}={entry}"
        return " ".join(filter(None, [f"--{known[0].replace('_', '-')}", value]))

    return _ADVICE.sub(reworded, message).replace("Give the space --", "Give --")


def printable(text: str) -> str:
    """Spell out the control characters that a label could use to rewrite the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def one_line(text: str) -> str:
    return printable(" ".join(text.splitlines()))
