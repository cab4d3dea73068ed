import numpy as np
import pandas as pd
import pytest

from bayes_sens.cli import main


@pytest.fixture
def data(tmp_path, monkeypatch):
    """A file, study.csv, in the working folder. Treatment helps at one site and harms at the other."""
    monkeypatch.chdir(tmp_path)
    rng, size = np.random.default_rng(1), 900
    data = pd.DataFrame({"site": rng.choice(["north", "south"], size), "age": rng.integers(20, 80, size)})
    data["z"], data["w"] = rng.integers(2, size=size), rng.integers(1, 5, size)
    data["y"] = 1 * (rng.random(size) < 0.35 + data["z"] * np.where(data["site"] == "north", 0.55, -0.25))
    data["arm"], data["took"] = np.where(data["z"], "drug", "usual"), np.where(data["z"], "Yes", "no")
    data["gappy"] = data["age"].mask(data.index < 7)
    data.to_csv("study.csv", index=False)
    return data


@pytest.fixture
def run(capsys):
    def run(*arguments):
        try:
            status = main(arguments)
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        return status, " ".join(out.split()), err

    return run
