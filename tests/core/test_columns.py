"""What a column is taken to mean, from the table to the study."""

import datetime
import decimal

import numpy as np
import pandas as pd
import pytest

from bayes_sens.study.factors import factors
from tests.study.tables import confounded, fit

DATA = confounded(1, 300)
RNG = np.random.default_rng(0)
DAY = (200 * DATA.x).round()
DATE = pd.Timestamp("2021-03-01") + pd.to_timedelta(DAY, "D")
DIED = DATA.y > 11


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("patient", [f"P{i}" for i in range(300)]),
        ("row", np.arange(300)),
        ("row", 5000 + RNG.permutation(330)[:300]),
        ("seqn", 5000.0 + np.arange(300)),
        ("patient_id", RNG.choice(10**9, 300, replace=False)),
        ("PatientID", 1.0 * RNG.choice(10**9, 300, replace=False)),
        ("name", pd.Categorical([f"P{i}" for i in range(300)])),
        ("pair", [f"P{i // 2}" for i in range(300)]),
    ],
)
def test_an_identifier_is_refused(name, column):
    for options in ({}, {"categorical": [name]}):
        with pytest.raises(ValueError, match=f"'{name}' looks like an identifier"):
            fit(DATA.assign(**{name: column}), ["x", name], **options)


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("income", RNG.choice(10**6, 300, replace=False)),
        ("lipid", RNG.choice(10**6, 300, replace=False)),
        ("uric_acid", RNG.normal(size=300)),
        ("ID", RNG.normal(size=300)),
        ("site_id", RNG.integers(0, 15, 300)),
        ("site", RNG.integers(0, 15, 300).astype(str).astype(object) + "A"),
        ("enrolled", pd.date_range("2020-01-01", periods=300)),
    ],
)
def test_a_real_covariate_is_no_identifier(name, column):
    assert name in fit(DATA.assign(**{name: column}), ["x", name]).covariates


@pytest.mark.parametrize(
    "visit",
    [
        DATE,
        DATE.astype("datetime64[s]"),
        DATE.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        DATE.dt.date,
        DATE.dt.to_period("D"),
        DATE.dt.strftime("%Y-%m-%d"),
        DATE.astype("date32[pyarrow]"),
        DATE - DATE.min(),
    ],
    ids=lambda visit: str(visit.dtype),
)
def test_dates_are_numbers_of_days(visit):
    dated, counted = (fit(DATA.assign(visit=v), ["visit"], terms="main") for v in (visit, DAY))
    assert (dated.estimate, dated.standard_error) == pytest.approx((counted.estimate, counted.standard_error))


@pytest.mark.parametrize("cut", ["2021-03-01", datetime.date(2021, 3, 1), pd.Timestamp("2021-03-01")])
def test_dates_are_binned_at_dates(cut):
    strata = fit(DATA.assign(visit=DATE), ["visit"], bins={"visit": [cut]}).strata(["visit"])
    assert strata.share["visit=(-inf, 2021-03-01]"] == pytest.approx((DAY <= 0).mean())


def test_bins_change_no_model_of_a_few_dates():
    data = DATA.assign(wave=pd.Timestamp("2021-01-01") + pd.to_timedelta(DAY.clip(-200, 200) // 100, "D"))
    assert fit(data, ["wave"], bins={"wave": 2}).estimate == fit(data, ["wave"]).estimate


def test_decimals_are_numbers():
    exact = DATA.assign(x=DATA.x.map(decimal.Decimal))
    assert fit(exact).estimate == fit(DATA).estimate


def test_dates_in_an_unknown_order_are_refused():
    with pytest.raises(ValueError, match=r"dates as text.*pd.to_datetime"):
        fit(DATA.assign(visit=DATE.dt.strftime("%d/%m/%Y")), ["visit"])


@pytest.mark.parametrize(("no", "yes"), [(2, 1), (-1, 1), ("alive", "dead"), (5.397605346934028e-79, 1.0)])
def test_two_values_other_than_0_and_1_need_their_event(no, yes):
    data = DATA.assign(y=np.where(DIED, yes, no))
    with pytest.raises(ValueError, match="event="):
        fit(data)
    study = fit(data, event=yes)
    assert study.binary_outcome
    assert study.estimate == pytest.approx(fit(DATA.assign(y=DIED)).estimate)


def test_a_sas_transport_zero_is_a_level_and_not_a_fraction():
    zero = 5.397605346934028e-79
    study = fit(DATA.assign(g=DATA.g.replace(0, zero), t=DATA.t.replace(0, zero)), treated=1)
    assert list(study.strata(["g"]).index) == ["g=0", "g=1"]
    assert study.estimate == pytest.approx(fit(DATA).estimate)


def test_polars_frames_give_the_same_study():
    pl = pytest.importorskip("polars")
    data = DATA.assign(g=DATA.g.map({0: "a", 1: "b"}), visit=DATE, y=DATA.y.mask(DATA.index < 5))
    frame = pl.from_pandas(data).with_columns(
        pl.col("g").cast(pl.Enum(["a", "b"])), pl.col("visit").cast(pl.Date)
    )
    ours, expected = (fit(table, ["g", "visit"], missing="drop") for table in (frame, data))
    pd.testing.assert_frame_equal(ours.predictions, expected.predictions)
    with pytest.raises(TypeError, match="collect"):
        fit(frame.lazy())


@pytest.mark.parametrize("drop_first", [False, True])
@pytest.mark.parametrize("dtype", [bool, int, float])
def test_dummy_columns_are_one_factor(drop_first, dtype):
    rng = np.random.default_rng(0)
    race = pd.get_dummies(rng.choice(list("abcd"), 300), prefix="race", drop_first=drop_first, dtype=dtype)
    school = pd.get_dummies(rng.choice(["none", "some", "college"], 300), drop_first=drop_first, dtype=dtype)
    rare = pd.DataFrame({"asthma": DATA.index < 5, "gout": DATA.index >= 295})  # apart by chance
    data = pd.concat([DATA, race, school, rare], axis=1)
    study = fit(data, data.columns.drop(["t", "y"]))
    found = factors(study.rows.fitted.covariates, study.rows.sample.count)
    assert list(found.values()) == [("x",), ("g",), tuple(race), tuple(school), ("asthma",), ("gout",)]
    assert "race" in found
