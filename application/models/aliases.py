"""Which keys of an input stand for which of a model's fields. A state is stored by field name."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from pydantic import AliasChoices, AliasPath, BaseModel
from pydantic_core import PydanticUndefined


@cache
def _paths(model: type[BaseModel]) -> dict[str, list[AliasPath]]:
    """For each field that has an alias, the places where pydantic looks for it, in order."""
    found = {}
    for name, field in model.model_fields.items():
        alias = field.validation_alias
        if alias not in (None, name) and model.model_config.get("validate_by_alias", True):
            choices: list[Any] = alias.choices if isinstance(alias, AliasChoices) else [alias]
            found[name] = [AliasPath(each) if isinstance(each, str) else each for each in choices]
    return found


@cache
def known_keys(model: type[BaseModel]) -> frozenset[Any]:
    heads = (path.path[0] for paths in _paths(model).values() for path in paths)
    return frozenset((*model.model_fields, *heads))


@cache
def _taken(model: type[BaseModel]) -> dict[str, Any]:
    """The fields whose name is another field's alias, each with an alias of its own."""
    paths = _paths(model)
    owners = {path.path[0]: name for name, choices in paths.items() for path in choices}
    return {
        name: choices[0].path[0]
        for name, choices in paths.items()
        if owners.get(name, name) != name and len(choices[0].path) == 1
    }


def as_input(model: type[BaseModel], by_name: dict[str, Any]) -> dict[str, Any]:
    """`by_name`, with each key such that pydantic takes it for the field of that name."""
    taken = _taken(model)
    return {taken.get(key, key): value for key, value in by_name.items()} if taken else by_name


def sources(model: type[BaseModel], data: Mapping[Any, Any]) -> dict[str, list[Any]]:
    """For each field that `data` gives, the keys that give it. Pydantic reads the first."""
    taken = _taken(model)
    found: dict[str, list[Any]] = {
        name: [name] for name in model.model_fields if name in data and name not in taken
    }
    for name, paths in _paths(model).items():
        if keys := [path.path[0] for path in paths if _is_in(data, path)]:
            found[name] = keys + found.get(name, [])
    return found


def _is_in(data: Any, path: AliasPath) -> bool:
    return path.path[0] in data and path.search_dict_for_path(data) is not PydanticUndefined


def overlay(
    model: type[BaseModel], stored: dict[str, Any], update: Mapping[Any, Any]
) -> dict[Any, Any]:
    """One input with one key for each field, since pydantic counts a second as an extra."""
    if not _paths(model):
        return {**stored, **update}
    stored = as_input(model, stored)
    old, new = sources(model, stored), sources(model, update)
    read = {keys[0] for keys in (old | new).values()}
    spare = {key for keys in (*old.values(), *new.values()) for key in keys} - read
    return {key: value for key, value in {**stored, **update}.items() if key not in spare}


def other_names(model: type[BaseModel], name: str) -> list[Any]:
    """The plain aliases of a field. A patch or an earlier model may have stored it under one."""
    keys = (path.path[0] for path in _paths(model).get(name, ()) if len(path.path) == 1)
    return [key for key in keys if key not in model.model_fields]
