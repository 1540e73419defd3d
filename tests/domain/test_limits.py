"""Each limit on values and states, just inside it and just past it."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from sagafold import InvalidArgument, Limits, StateError
from sagafold.domain import values
from sagafold.domain.errors import LimitExceeded
from sagafold.domain.state import as_value, encode_state, growth

WHEN = datetime(2030, 1, 2, tzinfo=ZoneInfo("Europe/Paris"))


def nested(depth, wrap, leaf):
    for _ in range(depth):
        leaf = wrap(leaf)
    return leaf


def in_list(value):
    return [value]


@pytest.mark.parametrize("leaf", [1, WHEN], ids=["plain", "tagged"])
@pytest.mark.parametrize("wrap", [in_list, lambda value: {"": value}], ids=["lists", "mappings"])
def test_a_value_may_be_exactly_as_deep_as_the_limit(wrap, leaf):
    deepest = nested(10, wrap, leaf)
    assert values.decode(values.encode(deepest, max_depth=10)) == deepest
    with pytest.raises(LimitExceeded, match="max_depth=10"):
        values.encode(wrap(deepest), max_depth=10)


def test_the_deepest_state_can_be_one_of_a_groups_results():
    state = {"deep": nested(200, in_list, WHEN)}
    result = as_value(encode_state(state, "the state", Limits(max_depth=200)))
    assert values.decode(values.join([result])) == [state]


def test_a_moment_keeps_its_named_zone():
    assert values.decode(values.encode(WHEN)).tzinfo == WHEN.tzinfo


@pytest.mark.parametrize("key", ["$", "\ud800", "\udfff", "é"])
def test_any_key_comes_back_beside_a_tagged_value(key):
    assert values.decode(values.encode({key: WHEN})) == {key: WHEN}


@pytest.mark.parametrize("key", ["\ud800", "\udfff"])
def test_a_top_level_key_that_is_not_text_is_refused(key):
    with pytest.raises(StateError, match="keys must be strings of text"):
        encode_state({key: 1}, "the state", Limits())


def test_nan_is_refused_with_what_to_store_instead():
    with pytest.raises(StateError, match=r"is NaN.*None instead"):
        values.encode(float("nan"))


def test_a_damaged_value_is_an_error_and_never_none():
    with pytest.raises(StateError, match="damaged"):
        values.decode(b'{"$":{"$":["decimal","x"]}}')


def test_growth_counts_new_keys_and_the_difference_in_old_ones():
    assert growth({"old": b"12345"}, {"new": b"12", "old": b"1"}) == 3 + 2 - 4


def test_a_state_may_be_exactly_as_large_as_the_limit():
    Limits(max_state_bytes=1).check_size(1)
    with pytest.raises(LimitExceeded, match="2 bytes"):
        Limits(max_state_bytes=1).check_size(2)


@pytest.mark.parametrize("limit", [0, 1.5, True, 2**63])
def test_a_limit_must_be_a_positive_whole_number(limit):
    with pytest.raises(InvalidArgument, match="max_items"):
        Limits(max_items=limit)


def test_the_depth_limit_has_a_limit():
    with pytest.raises(InvalidArgument, match="200 at most"):
        Limits(max_depth=201)


def doubled(times, kind=list):
    value = kind()
    for _ in range(times):
        value = kind([value, value])
    return value


@pytest.mark.parametrize(
    "value",
    [doubled(60), doubled(60, tuple), ["x" * 10**6] * 10**6, [[0] * 10**6] * 10**6],
    ids=["lists", "tuples", "text", "rows"],
)
def test_a_value_that_is_vast_only_as_text_is_refused_before_it_is_encoded(value):
    with pytest.raises(LimitExceeded, match="max_state_bytes=100,000"):
        Limits(max_state_bytes=100_000).encode({"repeats": value}, "the result")


def test_a_tree_with_links_to_its_parents_is_refused_for_its_depth():
    root = {"children": []}
    root["children"] += [{"parent": root} for _ in range(3)]
    with pytest.raises(LimitExceeded, match="max_depth"):
        Limits().encode(root, "the result")


def test_an_object_that_cannot_be_measured_is_refused_by_its_path():
    with pytest.raises(StateError, match=r"the result\[0\] is a range"):
        Limits().encode([range(10**30)], "the result")
