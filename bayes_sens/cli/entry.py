"""Run a command, and turn its warnings and errors into one line each."""

import os
import sys
import warnings
from collections.abc import Sequence

from bayes_sens.cli.arguments import parser
from bayes_sens.cli.words import in_flags, one_line

INTERRUPTED, PIPE_CLOSED = 130, 141  # as a shell reports those signals


def main(argv: Sequence[str] | None = None) -> int:
    """Run `bayes-sens` and return its exit status."""
    options = parser().parse_args(argv)

    def say(kind: str, message: object) -> None:
        print(f"bayes-sens: {kind}: {one_line(in_flags(str(message), options))}", file=sys.stderr)

    try:
        from bayes_sens.cli import commands

        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say("warning", message)
            commands.run(options)
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the last flush fails too
        return PIPE_CLOSED
    except (ValueError, TypeError, OSError, RuntimeError, MemoryError) as error:
        say("error", str(error) or "The machine ran out of memory. Scan fewer covariates with scan=.")
        return 1
    return 0
