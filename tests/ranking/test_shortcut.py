import numpy as np
import pytest

import bayes_sens as bs
from tests.cases import NHEFS


@pytest.mark.parametrize(("options", "delta"), [({}, 0.12), ({"scale": "ratio", "estimand": "att"}, 1.35)])
def test_a_large_scans_p_wrong_is_that_of_adjust(monkeypatch, options, delta):
    study, by = bs.Study.from_data(bs.datasets.nhefs(), **NHEFS, **options), ["age", "sex"]
    spaces = [
        bs.CovariateShift(by=by),
        bs.OutcomeShift(arm=0, by=by),
        bs.Confounding(by=by),
        bs.Confounding(),
    ]
    exact = bs.scan(study, spaces, delta=delta)
    monkeypatch.setattr("bayes_sens.ranking.shortcut.LARGE", 0)
    quick = bs.scan(study, spaces, delta=delta)
    assert (quick["p_wrong"] != exact["p_wrong"]).all()
    error = np.sqrt(
        exact["p_wrong"] * (1 - exact["p_wrong"]) / 2000
    )  # it is worth at least so many counted draws
    assert (abs(quick["p_wrong"] - exact["p_wrong"]) < 4 * error).all()
    assert quick.drop(columns="p_wrong").equals(exact.drop(columns="p_wrong"))
