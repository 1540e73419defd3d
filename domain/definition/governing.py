"""The builder's methods that set a policy for the whole workflow."""

import dataclasses
from typing import Any, Self, Unpack

from msgspec.structs import replace

from sagafold.domain.checks import check_count, check_flag, check_options
from sagafold.domain.definition import kinds
from sagafold.domain.definition.bindings import Bindings
from sagafold.domain.definition.chain import Chain
from sagafold.domain.definition.handlers import STATE, Exceptions, S, Undo
from sagafold.domain.definition.options import Attempts
from sagafold.domain.definition.plan import Budget
from sagafold.domain.errors import DefinitionError, class_names
from sagafold.domain.moments import Seconds


class Governing(Chain[S]):
    def compensate_on_failure(
        self, enabled: bool = True, *, only: Exceptions | None = None
    ) -> Self:
        """Unwind when the run fails, in place of keeping its effects for a retry.

        With `only=`, a failure by any other error leaves the run retryable.
        """
        check_flag(enabled, "compensate_on_failure")
        classes = () if only is None else only if isinstance(only, tuple) else (only,)
        is_sound = all(isinstance(c, type) and issubclass(c, BaseException) for c in classes)
        if only is not None and not (enabled and classes and is_sound):
            raise DefinitionError(
                f"only= takes the exception classes to unwind for, not {only!r:.80}"
            )
        names = tuple(class_names(each)[0] for each in classes)
        return self._plan(compensate_on_failure=enabled, compensate_only=names)

    def compensate_on_rewind(self, compensate: bool = True) -> Self:
        """Whether a rewind that does not say undoes what it abandons."""
        return self._plan(compensate_on_rewind=check_flag(compensate, "compensate_on_rewind"))

    def max_attempts(self, attempts: int) -> Self:
        """The attempts of every step and undo that does not set its own."""
        count = check_count(attempts, "max_attempts")
        return self._with(settings=dataclasses.replace(self._settings, attempts=count))

    def on_cancel(self, handler: Undo[S], **options: Unpack[Attempts]) -> Self:
        """Run `handler(state)` after the last undo of a cancellation."""
        return self._hook("on_cancel", handler, options)

    def on_deadline(self, handler: Undo[S], **options: Unpack[Attempts]) -> Self:
        """Run `handler(state)` when the deadline has failed the run, after any undos."""
        return self._hook("on_deadline", handler, options)

    def must_complete_within(
        self,
        seconds: Seconds = 0,
        minutes: float = 0,
        hours: float = 0,
        days: float = 0,
        *,
        on_deadline: Undo[S] | None = None,
    ) -> Self:
        """Fail the run if it takes longer."""
        deadline = kinds.duration(seconds, minutes, hours, days)
        if not deadline:
            raise DefinitionError("must_complete_within needs a length of time, such as hours=2")
        timed = self._plan(deadline=deadline)
        return timed if on_deadline is None else timed.on_deadline(on_deadline)

    def budget(
        self,
        *,
        max_transitions: int | None = None,
        max_items: int | None = None,
        max_state_bytes: int | None = None,
        max_cost: float | None = None,
    ) -> Self:
        """Fail the run when it passes one of these. Handlers report cost with `spend`."""
        counts = {"max_transitions": max_transitions, "max_items": max_items}
        counts["max_state_bytes"] = max_state_bytes
        given: dict[str, Any] = {k: check_count(n, k) for k, n in counts.items() if n is not None}
        if max_cost is not None:
            given["max_cost"] = kinds.cost(max_cost)
        return self._plan(budget=replace(self._settings.plan.budget or Budget(), **given))

    def _plan(self, code: Bindings | None = None, **fields: Any) -> Self:
        old = self._settings
        plan = replace(old.plan, **fields)
        return self._with(dataclasses.replace(old, plan=plan, bindings=code or old.bindings))

    def _hook(self, hook: str, handler: Undo[S], options: Attempts) -> Self:
        check_options(options, Attempts, hook)
        if getattr(self._settings.plan, hook):
            raise DefinitionError(f"{self.name!r} already has {hook}; combine the two handlers")
        code = Bindings(self._settings.bindings)
        return self._plan(
            code, **{hook: code.call(f"/{hook}", handler, STATE, hook, is_undo=True, **options)}
        )
