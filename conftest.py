"""The names that the docstrings' examples may use."""

import sys

import numpy as np
import pandas as pd
import pytest

import bayes_sens as bs

collect_ignore = ["bayes_sens/__main__.py"]


@pytest.fixture(autouse=True, scope="session")
def _examples(doctest_namespace):
    columns = {"treatment": "qsmk", "outcome": "gained_5kg", "covariates": ["sex", "age", "exercise", "wt71"]}
    study = bs.Study.from_data(bs.datasets.nhefs(), **columns, bins={"age": [45, 60]}, missing="drop")
    doctest_namespace.update(bs=bs, np=np, pd=pd, study=study)


@pytest.fixture(autouse=True)
def _no_figure_left_open():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
