"""Run whole default pipelines on simulated data with a known truth, and print means with Monte Carlo errors.

    python benchmarks/calibration.py                      # every design
    python benchmarks/calibration.py clusters --runs 1000 # those whose file or name matches
    python benchmarks/calibration.py --list

Each file in designs/ has a dict DESIGNS of functions, which take a random generator and return one run's measures.
A measure that a run leaves out, or gives as NaN, is averaged over the other runs, and their number is shown.
"""

import argparse
import importlib
import re
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

Design = Callable[[np.random.Generator], dict[str, float]]


def designs(pattern: str) -> Iterator[tuple[str, Design]]:
    for path in sorted((Path(__file__).parent / "designs").glob("*.py")):
        for name, design in getattr(importlib.import_module(f"designs.{path.stem}"), "DESIGNS", {}).items():
            if re.search(pattern, label := f"{path.stem}: {name}", re.IGNORECASE):
                yield label, design


def simulate(label: str, design: Design, runs: int, seed: int, seconds: float) -> pd.DataFrame:
    """A run's data depend only on the seed, the design's name and the run's number."""
    results, start = [], time.process_time()
    for run in range(runs):
        results.append(design(np.random.default_rng([seed, zlib.crc32(label.encode()), run])))
        if time.process_time() - start > seconds:
            break
    return pd.DataFrame(results, dtype=float)


def in_words(results: pd.DataFrame) -> str:
    return ", ".join(
        f"{name} {values.mean():.3f} ({values.sem():.3f})"
        + (f" in {values.count()}" if values.hasnans else "")
        for name, values in results.items()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pattern", nargs="?", default="", help='a regular expression, sought in "file: name"')
    parser.add_argument("--runs", type=int, default=200, help="of each design (default: 200)")
    parser.add_argument(
        "--seconds", type=float, default=np.inf, help="of CPU time, after which a design stops"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--list", action="store_true", help="name the designs and run none")
    given = parser.parse_args()
    if not (chosen := dict(designs(given.pattern))):
        parser.error(f"No design matches {given.pattern!r}. --list names them all.")
    for label, design in chosen.items():
        if given.list:
            print(label)
            continue
        start = time.process_time()
        results = simulate(label, design, given.runs, given.seed, given.seconds)
        took = time.process_time() - start
        print(f"{label} [{len(results)} runs, {took:.0f} s]\n    {in_words(results)}", flush=True)


if __name__ == "__main__":
    main()
