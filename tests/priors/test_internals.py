"""A failure here means that a private name of PyMC or PyTensor has moved: mend priors/custom/internals.py."""

import re
from pathlib import Path

import pymc as pm
import pytest
from pymc.distributions import transforms

import bayes_sens as bs
from bayes_sens.priors.custom import internals


@pytest.mark.parametrize(
    ("options", "default"),
    [
        ({}, True),
        ({"default_transform": transforms.Interval(0, 0.5)}, False),
        ({"transform": transforms.ordered}, False),
    ],
)
def test_default_transform_and_args_fn_tell_a_users_transform(options, default):
    with pm.Model() as model:
        variable = pm.Uniform("x", shape=2, **options)
    assert internals.is_default_transform(model.rvs_to_transforms[variable], variable) == default


def test_the_classes_of_point_masses():
    assert internals.has_point_mass(pm.HurdleGamma.dist(0.5, alpha=1, beta=1), []), "_HurdleRV"
    assert internals.has_point_mass(pm.Censored.dist(pm.Normal.dist(), lower=0, upper=1), []), "CensoredRV"
    assert internals.has_point_mass(pm.DiracDelta.dist(1.0), []), "DiracDeltaRV"
    assert not internals.has_point_mass(pm.Kumaraswamy.dist(1, 1), [])


def test_print_name_marks_a_distribution():
    assert internals.describe(pm.Beta.dist(2, 3)) == "Beta(2, 3)"


@pytest.mark.parametrize("name", ["Cholesky", "IfElse", "SolveTriangular"])
def test_the_operations_that_are_found_by_example(name):
    assert getattr(internals, name).__name__ == name


@pytest.mark.filterwarnings("ignore:.*experimental")
def test_lower_xtensor_leaves_a_plain_random_variable():
    import pymc.dims as pmd

    variable = pmd.Normal.dist(0, 1)
    assert internals.has_dims(variable)
    assert internals.is_random(variable)
    assert isinstance(internals.drawn(variable).owner.op, type(pm.Normal.dist().owner.op))


def test_no_other_module_names_them():
    private = re.compile(r"from (pymc|pytensor)\S* import (.*, )?_|args_fn|_print_name|SMC_KERNEL")
    users = [
        path.name
        for path in Path(bs.__file__).parent.rglob("*.py")
        if private.search(path.read_text("utf-8"))
    ]
    assert users == ["internals.py"]
