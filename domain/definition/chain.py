"""The base of the builder, which holds the steps so far and the settings."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Generic, Self

from sagafold.domain.definition import kinds
from sagafold.domain.definition.bindings import Bindings
from sagafold.domain.definition.compile import (
    Defined,
    Definition,
    Draft,
    Settings,
    compile_definition,
)
from sagafold.domain.definition.handlers import STATE, Binding, S
from sagafold.domain.definition.options import is_pivot
from sagafold.domain.definition.plan import AnyStep, Guard
from sagafold.domain.errors import DefinitionError

MOST_LEVELS = 100
"""How deep workflows can be nested."""


class Chain(Defined, Generic[S]):
    _settings: Settings
    _last: Draft | None

    @property
    def name(self) -> str:
        return self._settings.plan.name

    @property
    def version(self) -> str | None:
        return self._settings.plan.version

    @cached_property
    def definition(self) -> Definition:
        return compile_definition(self._settings, self._last)

    def with_bindings(self, change: Callable[[str, str, Binding], Binding]) -> Self:
        """A copy in which `change(workflow's name, stored name, code)` is each handler's code."""

        def rebound(name: str, bindings: Bindings) -> Bindings:
            return Bindings({key: change(name, key, code) for key, code in bindings.items()})

        def redefined(old: Definition) -> Definition:
            if old.function:
                rebuilt: Definition = old.function.with_bindings(change).definition
                return rebuilt
            children = list(map(redefined, old.children))
            return replace(old, bindings=rebound(old.plan.name, old.bindings), children=children)

        last, settings = None, self._settings
        for draft in self._last or ():
            code, child = rebound(self.name, draft.bindings), draft.child and redefined(draft.child)
            last = replace(draft, previous=last, bindings=code, child=child)
        return self._with(replace(settings, bindings=rebound(self.name, settings.bindings)), last)

    def __repr__(self) -> str:
        return f"<Workflow {self.name!r}, {self._count} steps>"

    @property
    def _count(self) -> int:
        return self._last.count if self._last else 0

    def _with(self, settings: Settings | None = None, last: Draft | None = None) -> Self:
        made = object.__new__(type(self))
        made._settings, made._last = settings or self._settings, last or self._last
        return made

    def _name(self, options: Mapping[str, Any], natural: str | None, stem: str = "step") -> str:
        """A step with no name of its own, and none from its handler, goes by its number."""
        return kinds.step_name(options.get("name"), natural or f"{stem}_{self._count}")

    def _add(
        self,
        name: str,
        kind: type[AnyStep],
        code: Bindings,
        options: Mapping[str, Any],
        child: Definition | None = None,
        **fields: Any,
    ) -> Self:
        if (when := options.get("when")) is not None:
            fields["guards"] = (Guard(code.pure(f"{name}/when", when, STATE, "when")),)
        pivot = is_pivot(options, name)
        if child:
            fields["child"] = child.plan
            if child.plan.depth >= MOST_LEVELS:
                raise DefinitionError(
                    f"workflows can be nested {MOST_LEVELS} deep at most; use a loop or for_each"
                )
        step = kind(name=name, pivot=pivot, **fields)
        named = options.get("name") is not None
        return self._with(last=Draft(self._last, self._count + 1, step, code, child, named))
