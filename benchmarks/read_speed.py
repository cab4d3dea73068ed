"""Time read_table against pandas.read_csv on the same files, in seconds of CPU.

python benchmarks/read_speed.py [--rows 1000000]
"""

import argparse
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from bayes_sens.files import read_table


def tables(rows):
    """Each table, with the options that pandas must be given and that read_table finds for itself."""
    rng = np.random.default_rng(1)
    codes = pd.DataFrame(rng.integers(0, 5, (rows, 8))).add_prefix("code")
    floats = pd.DataFrame(rng.normal(size=(rows, 8))).add_prefix("x")
    mixed = codes.iloc[:, :4].join(floats.iloc[:, :2].round(3))
    mixed["age"] = rng.integers(18, 90, rows)
    mixed["city"] = rng.choice(["Zürich", "Genève", "Bern, Altstadt"], rows)
    yield "codes", codes, {}
    yield "17-digit numbers", floats, {}
    yield "mixed", mixed, {}
    yield "mixed, decimal commas", mixed, {"sep": ";", "decimal": ","}


def seconds(read):
    return min(timeit.repeat(read, timer=time.process_time, number=1, repeat=3))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for name, table, options in tables(parser.parse_args().rows):
            table.to_csv(path, index=False, **options)
            ours = seconds(partial(read_table, path, list(table)))
            theirs = seconds(partial(pd.read_csv, path, **options))
            print(f"{name:24} read_table {ours:.3f}  read_csv {theirs:.3f}  ratio {ours / theirs:.1f}")
