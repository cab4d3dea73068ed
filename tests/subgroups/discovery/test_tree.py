import re

import numpy as np
import pandas as pd
import pytest

from bayes_sens.subgroups import discover

COLUMNS = {"treatment": "z", "outcome": "y", "matched_set": "set"}
OPTIONS = COLUMNS | {"covariates": ["age", "site", "smoker"]}


def people(effect, seed=1, n=1500, width=2):
    """Sets whose units need not agree on anything. Smokers' outcomes vary more, whatever the effect."""
    rng, size = np.random.default_rng(seed), n * width
    data = pd.DataFrame({"set": np.arange(size) // width, "z": np.arange(size) % width == 0})
    data["age"] = np.repeat(rng.integers(20, 80, n), width) + rng.integers(-8, 9, size)
    data["site"], data["smoker"] = rng.choice(["north", "south", "west"], size), rng.integers(2, size=size)
    return data.assign(y=rng.normal(data.age / 20 + data.z * data.eval(effect), 1 + data.smoker))


def as_query(rule):
    return re.sub(r"site (!?)= (\w+)", lambda m: f"site {m[1] or '='}= '{m[2]}'", rule).replace(" = ", " == ")


@pytest.mark.parametrize("width", [2, 4])
def test_the_tree_names_the_modifiers_and_each_tested_unit_meets_its_rule(width):
    data = people("3 * (site == 'west') + 2 * (age > 50)", width=width)
    found = discover(data, **OPTIONS)
    assert found.tree.split[1] == "site != west"
    assert found.stability[["site", "age"]].min() > 0.8 > 0.3 > found.stability["smoker"]
    assigned = found.assign(data)
    for leaf in found.table.itertuples():
        meets, tested = data.eval(as_query(leaf.rule)), data[found.tested == leaf.group]
        assert meets.equals(assigned == leaf.group)
        assert meets[tested.index].all()
        assert meets[data["set"].map(found.groups) == leaf.group].all()
        assert (leaf.sets, leaf.units) == (tested["set"].nunique(), len(tested))
    tree = found.tree
    assert tree.groupby("parent").sets.sum().tolist() == tree.sets[tree.group.isna()].tolist()
    assert tree.group[tree.selected].tolist() == found.selected
    assert found.table.sets.min() >= 10
    assert len(discover(data, **OPTIONS, max_groups=2).table) == 2


@pytest.mark.parametrize("effect", ["0", "2"])
def test_without_modification_the_answer_is_one_group(effect):
    found = [discover(people(effect, seed, 400), **OPTIONS) for seed in range(40)]
    whole = [one for one in found if len(one.table) == 1]
    assert len(whole) >= 34  # a split has a chance of 5%, so 7 or more have one of 0.3%
    assert (whole[0].table.rule.item(), whole[0].table.sets.item()) == ("everyone", 400)
    assert all(bool(one.selected) == (one.table.p_value.item() <= 0.05) for one in whole)


def test_the_signs_that_are_tested_never_reach_the_tree():
    data = people("3 * (site == 'west')")
    found = discover(data, **OPTIONS)
    flipped = discover(data.assign(z=data.z ^ found.tested.notna()), **OPTIONS)
    assert flipped.tested.equals(found.tested)
    assert flipped.table.rule.equals(found.table.rule)
    assert flipped.table.effect.tolist() == pytest.approx(-found.table.effect)
    assert found.tested.notna().mean() < 0.5


@pytest.mark.parametrize(("noise", "tested"), [(9, 250), (10, 200)])
def test_more_sets_grow_the_tree_when_covariates_are_many(noise, tested):
    data = people("0", n=500).eval("odd = set % 2").eval("y = y + 4 * z * odd")
    data = data.join(pd.DataFrame(np.random.default_rng(2).random((1000, noise))).add_prefix("x"))
    found = discover(data, **COLUMNS, covariates=["odd", *data.filter(like="x")], max_groups=2)
    assert found.table.sets.sum() == tested
    assert f"{500 - tested} grew the tree" in repr(found)


def test_rules_apply_to_new_rows_and_guess_nothing():
    found = discover(people("3 * (site == 'west')"), **OPTIONS)
    new = pd.DataFrame({"site": ["west", "north", "east", None]}, index=list("abcd"))
    assert found.assign(new).fillna("none").to_dict() == {
        "a": "leaf 2",
        "b": "leaf 1",
        "c": "none",
        "d": "none",
    }
    with pytest.raises(ValueError, match="No column named 'site'"):
        found.assign(new.add_prefix("old_"))


@pytest.mark.parametrize("dtype", ["datetime64[s]", str])
def test_a_rule_on_a_date_speaks_of_dates(dtype):
    data = people("3 * (age > 50)")
    data["day"] = (pd.Timestamp("2020-01-01") + pd.to_timedelta(data.age // 10, "D")).astype(dtype)
    found = discover(data, **COLUMNS, covariates="day", max_groups=2)
    assert found.table.rule.tolist() == ["day <= 2020-01-05", "day > 2020-01-05"]
    assert (found.assign(data) == "leaf 2").equals(data.age >= 50)


def test_few_numbers_keep_their_order_unless_they_are_named_categorical():
    data = people("3 * (site == 'south')")
    data["site"] = data.site.map({"north": 1, "south": 2, "west": 3})
    assert "1 < site <= 2" in discover(data, **OPTIONS).table.rule.tolist()
    assert discover(data, **OPTIONS, categorical="site").table.rule.tolist() == ["site != 2", "site = 2"]


@pytest.mark.parametrize("binary", [False, True])
def test_labels_and_the_order_of_rows_and_covariates_change_nothing(binary):
    data = people("3 * (site == 'west')")
    data["y"] = data.y > 4 if binary else data.y
    renamed = data.assign(set=data["set"].astype(str), site=data.site.replace("north", "up north"))
    other = discover(renamed.sample(frac=1, random_state=1), **COLUMNS, covariates=["smoker", "site", "age"])
    found = discover(data, **OPTIONS)
    assert len(found.table) > 1
    columns = ["rule", "sets", "effect", "p_value", "max_smd"]
    pd.testing.assert_frame_equal(other.table[columns], found.table[columns])
    assert not discover(data, **OPTIONS, random_seed=2).tested.equals(found.tested)


def test_a_tree_with_nothing_to_split_has_one_leaf():
    for data in (people("2").assign(age=1, site="a", smoker=0), people("2", n=30)):
        assert discover(data, **OPTIONS).selected == ["leaf 1"]
    assert discover(people("0").assign(y=0), **OPTIONS).table.rule.tolist() == ["everyone"]


def test_a_sample_too_small_to_split_does_not_claim_a_constant_effect():
    few, enough = (str(discover(people("3 * smoker", n=n), **OPTIONS)) for n in (79, 80))
    assert "79 sets are too few" in few
    assert "found no change" not in few
    assert "too few" not in enough
