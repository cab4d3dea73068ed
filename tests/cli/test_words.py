import pytest

from bayes_sens.cli.arguments import parser
from bayes_sens.cli.words import as_flags
from bayes_sens.core.options import option, spelt

COMMAND = ["analyze", "f.csv", "--treatment", "t", "--outcome", "y", "--covariates", "x"]


@pytest.mark.parametrize(
    ("name", "value", "prefix", "expected"),
    [
        ("missing", "drop", "", "--missing drop"),
        ("random_seed", None, "", "--seed"),
        ("pool", 0, "", "--pool 0"),
        ("treated", "usual care", "", "--treated 'usual care'"),
        ("bins", {"age": 3, "bmi": [25, 30]}, "", "--bins age=q3 bmi=25,30"),
        ("na_values", {"smoker": [7, 9]}, "", "--na-values smoker=7,9"),
        ("recode", {"sex": {"male": ...}}, "", "--evidence-recode sex:male=..."),
        ("columns", {"sex": ...}, "", "--evidence-columns sex=..."),
        ("weight_type", "counts", "", "--weight-type counts"),
        ("weight_type", "counts", "evidence_", "--evidence-weight-type counts"),
        ("missing", "drop", "evidence_", "--missing drop"),
        ("method", "smc", "", 'Python\'s method="smc"'),
    ],
)
def test_an_option_is_spelt_as_its_flag(name, value, prefix, expected):
    with spelt(as_flags(parser().parse_args(COMMAND), prefix)):
        assert option(name, value) == expected
    assert option(name) == f"{name}="


def test_a_value_to_fill_in_is_dots_in_python():
    assert option("recode", {"sex": {"male": ...}}) == "recode={'sex': {'male': ...}}"
