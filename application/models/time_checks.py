"""Checks against the clock, such as `FutureDatetime`, which a value has to pass only once."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from threading import Lock
from typing import Any

from pydantic import BaseModel
from pydantic_core import SchemaValidator, core_schema

_passed: ContextVar[tuple[set[Any], bool] | None] = ContextVar("passed", default=None)
_building = Lock()
_NOT_SCHEMAS = ("default", "metadata", "serialization")


@contextmanager
def excusing(moments: set[Any], *, learn: bool = False) -> Iterator[None]:
    """Let `moments` pass every check. With `learn`, all pass, and are added to `moments`."""
    token = _passed.set((moments, learn))
    try:
        yield
    finally:
        _passed.reset(token)


def _check(original: SchemaValidator, moment: Any) -> Any:
    moments, learn = _passed.get() or (set(), False)
    if learn:
        moments.add(moment)
    return moment if moment in moments else original.validate_python(moment)


@cache
def validator_of(model: type[BaseModel]) -> SchemaValidator | None:
    """A validator for `model` that obeys `excusing`, or None if the model never reads the clock."""
    model.model_rebuild()
    classes: set[Any] = set()
    checks: list[Any] = []
    schema = _rewritten(model.__pydantic_core_schema__, classes, checks)
    if not checks:
        return None
    with _building:
        # For a class that is complete, pydantic takes its own validator and ignores the schema.
        complete = [each for each in classes if vars(each).get("__pydantic_complete__")]
        try:
            for each in complete:
                each.__pydantic_complete__ = False
            return SchemaValidator(schema)
        finally:
            for each in complete:
                each.__pydantic_complete__ = True


def _rewritten(node: Any, classes: set[Any], checks: list[Any]) -> Any:
    if type(node) in (list, tuple):
        return type(node)(_rewritten(part, classes, checks) for part in node)
    if type(node) is not dict:
        return node
    if not isinstance(node.get("type"), str):  # A table of fields or choices, with any keys.
        return {key: _rewritten(part, classes, checks) for key, part in node.items()}
    if node["type"] in ("model", "dataclass"):
        classes.add(node["cls"])
    if "now_op" in node:
        checks.append(node)
        timed: Any = {key: part for key, part in node.items() if key != "ref"}
        timeless: Any = {key: part for key, part in timed.items() if key != "now_op"}
        check = partial(_check, SchemaValidator(timed))
        return core_schema.no_info_after_validator_function(check, timeless, ref=node.get("ref"))
    return {
        key: part if key in _NOT_SCHEMAS else _rewritten(part, classes, checks)
        for key, part in node.items()
    }
