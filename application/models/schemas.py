"""What a model's schema says of its fields. Each answer is worked out once."""

from collections.abc import Callable, Mapping
from functools import cache
from types import UnionType
from typing import Any, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from sagafold.domain import values

Model = type[BaseModel]


@cache
def stored_fields(model: Model) -> frozenset[str]:
    return frozenset(name for name, field in model.model_fields.items() if not field.exclude)


@cache
def serialized_fields(model: Model) -> frozenset[str]:
    """The fields that have a serializer of the user's, at any depth."""
    return fields_with(model, _has_own_serializer)


@cache
def timed_fields(model: Model) -> frozenset[str]:
    """The fields that are checked against the clock, at any depth."""
    return fields_with(model, lambda node: "now_op" in node)


@cache
def excludes_at_times(model: Model) -> bool:
    return _has(model.__pydantic_core_schema__, lambda node: "serialization_exclude_if" in node, {})


@cache
def has_independent_fields(model: Model) -> bool:
    """Whether each field is read and dumped by its own annotation, whatever the others hold."""
    model.model_rebuild()
    node: Any = model.__pydantic_core_schema__
    if node["type"] == "definitions":
        node = node["schema"]
    hooks, config = model.__pydantic_decorators__, model.model_config
    return (
        node["type"] == "model"
        and node["schema"]["type"] == "model-fields"
        and not any(map(node.get, ("post_init", "custom_init", "serialization")))
        and not (hooks.validators or hooks.field_validators or hooks.field_serializers)
        and not (config.get("extra") == "allow" or config.get("alias_generator"))
        and not any(_overrides(model, name) for name in ("model_validate", "model_dump"))
        and not any(map(_needs_the_others, model.model_fields.values()))
        and not fields_with(model, _is_given_the_others)
    )


def is_of_json(annotation: Any) -> bool:
    """Whether it names only JSON's own types, so that what it has passed it will pass again."""
    kind = get_origin(annotation) or annotation
    is_known = any(kind is each for each in (Any, Union, UnionType, *values.JSON_TYPES))
    return is_known and all(map(is_of_json, get_args(annotation)))


@cache
def has_fields_of_json(model: Model) -> bool:
    """Whether that is so of every field. Bounds, as in `Field(gt=0)`, change no value."""
    return has_independent_fields(model) and all(
        is_of_json(field.annotation)
        and all(type(each).__module__ == "annotated_types" for each in field.metadata)
        for field in model.model_fields.values()
    )


def _overrides(model: Model, name: str) -> bool:
    return next(base for base in model.__mro__ if name in vars(base)) is not BaseModel


def _needs_the_others(field: FieldInfo) -> bool:
    return bool(field.validation_alias or field.exclude)


def _is_given_the_others(node: dict[Any, Any]) -> bool:
    return node.get("type") == "with-info" and not _is_pydantics(node.get("function"))


def _is_pydantics(function: Any) -> bool:
    return (getattr(function, "__module__", None) or "").partition(".")[0] == "pydantic"


def _has_own_serializer(node: dict[Any, Any]) -> bool:
    serializer = node.get("serialization")
    if not isinstance(serializer, dict) or "function" not in serializer:
        return False
    return not _is_pydantics(serializer["function"])


def fields_with(model: Model, test: Callable[[Any], bool]) -> frozenset[str]:
    """Those in whose core schema any part passes `test`."""
    model.model_rebuild()
    node: Any = model.__pydantic_core_schema__
    named = {each["ref"]: each for each in node.get("definitions", ())}
    while node.get("type") != "model-fields":
        if test(node) or not ("schema" in node or "schema_ref" in node):
            return frozenset(model.model_fields)
        node = node.get("schema") or named[node["schema_ref"]]
    return frozenset(name for name, each in node["fields"].items() if _has(each, test, dict(named)))


def _has(node: Any, test: Callable[[Any], bool], unvisited: dict[str, Any]) -> bool:
    """Whether any part of a pydantic core schema passes `test`."""
    if isinstance(node, list | tuple):
        return any(_has(part, test, unvisited) for part in node)
    if not isinstance(node, Mapping):
        return False
    if node.get("type") == "definition-ref" and not test(node):
        return _has(unvisited.pop(node["schema_ref"], None), test, unvisited)
    return test(node) or _has(list(node.values()), test, unvisited)
