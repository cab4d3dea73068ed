import pytest

import bayes_sens as bs
from tests import cases


@pytest.fixture(scope="session")
def simulation():
    return cases.simulation_study()


@pytest.fixture(scope="session")
def nhefs():
    return bs.Study.from_data(bs.datasets.nhefs(), **cases.NHEFS)
