"""The command line: a thin shell over the library, which loads only once the arguments are known."""

from bayes_sens.cli.entry import main

__all__ = ["main"]
