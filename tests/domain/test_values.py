"""The codec, and the history of states that is built on it."""

import tracemalloc
from collections import Counter, OrderedDict, defaultdict
from contextlib import suppress
from datetime import timedelta, timezone
from http import HTTPMethod, HTTPStatus

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from sagafold import Limits, StateError
from sagafold.domain import values
from sagafold.domain.history import History, Mark
from sagafold.domain.state import (
    as_state,
    as_value,
    decode_state,
    encode_state,
    growth,
    pack,
    unpack,
)

TEXT = st.text(st.characters(exclude_categories=()), max_size=5)
TAGS = st.sampled_from(["$", "dict", "int", "uuid", "_type_", "_data_"])
ZONES = st.none() | st.timezones() | st.integers(-720, 720).map(lambda n: timezone(timedelta(0, n)))
SCALARS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers() | st.integers(-(10**60), 10**60),
    st.floats(allow_nan=False),
    st.decimals(allow_nan=False),
    st.datetimes(timezones=ZONES) | st.dates(),
    st.times(timezones=ZONES) | st.timedeltas(),
    st.uuids() | st.binary(max_size=4),
    TEXT | TAGS,
)
VALUES = st.recursive(
    SCALARS,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(TEXT | TAGS, inner, max_size=3)
    ),
    max_leaves=8,
)


def spelled(value):
    """Tells apart what `==` does not: 1 and True, 0.0 and -0.0, two zones at one instant."""
    return repr(value)


@given(VALUES)
@example({"$": {"$": ["int", "0x1"]}})
@example([{"$": 1}, 2**64, -0.0, 1e22])
def test_a_value_comes_back_as_it_was(value):
    assert spelled(values.decode(values.encode(value))) == spelled(value)


@pytest.mark.parametrize("digits", [4299, 4300, 4301, 20_000])
def test_an_integer_too_long_to_print_or_to_read_comes_back(digits):
    given = ["a" * 50, 1 - 10**digits]
    assert values.decode(values.encode(given)) == given


def test_a_value_is_read_back_only_if_a_number_may_have_changed():
    lines = [{"sku": f"sku-{n}", "count": n, "note": None} for n in range(2000)]
    tracemalloc.start()
    try:
        values.decode(text := values.encode(lines))
        with_a_copy = tracemalloc.get_traced_memory()[1]
        tracemalloc.reset_peak()
        assert values.encode(lines) == text
        assert tracemalloc.get_traced_memory()[1] < 0.8 * with_a_copy
    finally:
        tracemalloc.stop()
    assert not values.is_json(values.encode([None, float("inf")]))


@given(st.lists(VALUES, max_size=4))
def test_joining_encodings_gives_the_list(items):
    assert spelled(values.decode(values.join(map(values.encode, items)))) == spelled(items)


@given(st.dictionaries(st.text(max_size=4) | TAGS, VALUES, max_size=4))
def test_a_state_survives_being_one_string(state):
    text = pack(encode_state(state, "state", Limits()))
    assert "\0" not in text
    assert spelled(decode_state(unpack(text))) == spelled(state)


@pytest.mark.parametrize(
    "value",
    [{1, "a"}, frozenset({(1, b"")}), Counter("aab"), OrderedDict(a=()), defaultdict(list, a=[1])],
)
def test_a_collection_comes_back_as_its_own_type(value):
    back = values.decode(values.encode({"in": [value]}))["in"][0]
    assert (type(back), back) == (type(value), value)


def test_a_set_is_stored_the_same_in_any_order():
    assert values.encode(set([0, 8])) == values.encode(set([8, 0]))  # noqa: C405


def test_a_number_with_an_index_is_stored_as_an_integer():
    class Count:
        def __index__(self):
            return 7

    assert spelled(values.decode(values.encode([Count()]))) == "[7]"


def test_a_refused_state_names_the_keys_that_can_be_stored():
    with pytest.raises(StateError, match="client") as refusal:
        encode_state({"id": "c1", "client": object(), "cents": 5}, "the result", Limits())
    assert decode_state(refusal.value.storable) == {"id": "c1", "cents": 5}


@given(VALUES)
def test_notes_follow_a_value_into_a_list_or_a_mapping_and_never_show(value):
    noted = values.with_notes(values.encode(value), {"$": "drawn"})
    assert spelled(values.decode(values.join([noted]))) == spelled([value])
    assert values.split_notes(values.join([b"1", noted]))[1] == {"1": {"$": "drawn"}}
    assert as_state(as_value({"key": noted}), "it", Limits()) == {"key": noted}


SUBCLASSED = [type("Own", (kind,), {})() for kind in (str, int, float, list, dict, tuple, bytes)]
UNSTORABLE = [{0: 0}, {HTTPMethod.GET: 0}, float("nan"), 1j, len, HTTPStatus.OK, *SUBCLASSED]


@given(VALUES, st.sampled_from(UNSTORABLE))
def test_a_value_that_would_not_come_back_is_refused_wherever_it_is(beside, bad):
    with pytest.raises(StateError, match=r"state\[1\]\['in'\]"):
        values.encode([beside, {"in": bad}], "state")


@given(VALUES, st.data())
def test_damaged_bytes_raise_only_our_error(value, data):
    text = bytearray(values.encode(value))
    text[data.draw(st.integers(0, len(text) - 1))] = data.draw(st.integers(0, 255))
    with suppress(StateError):
        values.decode(bytes(text))


CHANGES = st.dictionaries(st.sampled_from("abc"), st.integers(1, 3000).map(lambda n: b"1" * n))


@given(st.lists(CHANGES | st.integers(0, 50), max_size=40))
def test_every_past_state_is_found_again_whatever_was_rewound(moves):
    history, states = History(), []
    for move in [{}, *moves]:
        if isinstance(move, int):
            history.go_back(move % len(states), {})
            continue
        states.append((states[history.head] if states else {}) | move)
        history.add(Mark(0, 0, None, 0, 0, {}, 0, 0, 0), move)
    assert [history.state_at(index) for index in range(len(states))] == states
    assert history.size == growth({}, states[history.head])


def test_a_zone_that_names_no_file_leaves_the_stored_offset(monkeypatch):
    def as_with_tzdata(key):
        raise IsADirectoryError(key)

    monkeypatch.setattr(values, "ZoneInfo", as_with_tzdata)
    moment = values.decode(b'{"$":{"$":["datetime",["2040-01-01T00:00:00+01:00","Europe",0]]}}')
    assert moment.isoformat() == "2040-01-01T00:00:00+01:00"
