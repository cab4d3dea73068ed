"""Run a command, and turn its warnings and errors into one line each."""

import os
import sys
import warnings
from collections.abc import Sequence

from bayes_sens.cli.arguments import parser
from bayes_sens.cli.words import as_flags, one_line
from bayes_sens.core.options import spelt

INTERRUPTED, PIPE_CLOSED = 130, 141  # as a shell reports those signals


def main(argv: Sequence[str] | None = None) -> int:
    """Run `bayes-sens` and return its exit status."""
    options = parser().parse_args(argv)

    def say(kind: str, message: object) -> None:
        print(f"bayes-sens: {kind}: {one_line(str(message))}", file=sys.stderr)

    try:
        from bayes_sens.cli import commands

        with warnings.catch_warnings(), spelt(as_flags(options)):
            warnings.showwarning = lambda message, *_, **__: say("warning", message)
            commands.run(options)
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the last flush fails too
        return PIPE_CLOSED
    except MemoryError:
        say("error", "The machine ran out of memory. Use fewer covariates or rows.")
        return 1
    except (ValueError, TypeError, OSError, RuntimeError) as error:
        say("error", error)
        return 1
    return 0
