"""The builder's steps that wait: for a time, for signals, or for other workflows."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self, Unpack
from uuid import UUID

from sagafold.domain.definition import kinds
from sagafold.domain.definition.bindings import Bindings
from sagafold.domain.definition.chain import Chain
from sagafold.domain.definition.handlers import S
from sagafold.domain.definition.options import (
    Options,
    SignalOptions,
    WaitOptions,
    check_step_options,
)
from sagafold.domain.definition.plan import AnyStep, Delay, SignalWait, WorkflowWait
from sagafold.domain.errors import DefinitionError
from sagafold.domain.moments import Seconds


class Waiting(Chain[S]):
    def delay(
        self,
        seconds: Seconds = 0,
        minutes: float = 0,
        hours: float = 0,
        days: float = 0,
        *,
        until: str | None = None,
        **options: Unpack[Options[S]],
    ) -> Self:
        """Wait this long, or until the moment in `state[until]`."""
        check_step_options(options, Options, "delay")
        length = kinds.duration(seconds, minutes, hours, days)
        if until is not None and length:
            raise DefinitionError("a delay takes a length or until=, not both")
        name, key = self._name(options, None, "delay"), kinds.state_key(until, "until")
        return self._add(name, Delay, Bindings(), options, seconds=length, source_key=key)

    def wait_for_signal(
        self, signal: str | None = None, /, **options: Unpack[SignalOptions[S]]
    ) -> Self:
        """Wait for a signal. Its payload goes under `result_key`, or merges without one."""
        check_step_options(options, SignalOptions, "wait_for_signal")
        if isinstance(signal, list | tuple):
            raise DefinitionError(
                "wait_for_signal takes one name; use wait_for_signals for several"
            )
        return self._signals([options.get("name") if signal is None else signal], options)

    def wait_for_signals(
        self,
        signals: Sequence[str],
        *,
        mode: Literal["all", "any", "quorum"] = "all",
        quorum: int | None = None,
        **options: Unpack[SignalOptions[S]],
    ) -> Self:
        """Wait for several signals. `result_key` gets their payloads by name."""
        check_step_options(options, SignalOptions, "wait_for_signals")
        needed = kinds.quorum(mode, quorum, "any", len(kinds.signal_names(signals)))
        return self._signals(signals, options, quorum=needed, several=True)

    def wait_for_approval(
        self,
        signal: str | None = None,
        /,
        *,
        on_reject: str | None = None,
        **options: Unpack[WaitOptions[S]],
    ) -> Self:
        """Wait for `engine.approve` or `engine.reject`, and record who decided."""
        check_step_options(options, WaitOptions, "wait_for_approval")
        names = [options.get("name") or "approval" if signal is None else signal]
        return self._signals(names, options, approval=True, on_reject=kinds.jump_target(on_reject))

    def wait_for_workflow(
        self, id_or_state_key: UUID | str, **options: Unpack[WaitOptions[S]]
    ) -> Self:
        """Wait until another workflow completes. `result_key` gets its final state."""
        check_step_options(options, WaitOptions, "wait_for_workflow")
        if not isinstance(id_or_state_key, UUID | str):
            raise DefinitionError(
                f"wait_for_workflow takes one id or state key, not {id_or_state_key!r:.80}; use "
                "wait_for_workflows for several, or run_workflow to start one and wait for it"
            )
        name = self._name(options, None, "wait_for_workflow")
        return self._wait(name, WorkflowWait, Bindings(), options, **kinds.awaited(id_or_state_key))

    def wait_for_workflows(
        self,
        ids_or_state_key: Sequence[UUID | str] | str,
        *,
        mode: Literal["all", "any", "quorum"] = "all",
        quorum: int | None = None,
        **options: Unpack[WaitOptions[S]],
    ) -> Self:
        """Wait for several workflows. `result_key` gets the winners' final states, as listed."""
        check_step_options(options, WaitOptions, "wait_for_workflows")
        fields = kinds.awaited(ids_or_state_key)
        fields["quorum"] = kinds.quorum(mode, quorum, "any", len(fields.get("targets", ())) or None)
        name = self._name(options, None, "wait_for_workflows")
        return self._wait(name, WorkflowWait, Bindings(), options, several=True, **fields)

    def _wait(
        self,
        name: str,
        kind: type[AnyStep],
        code: Bindings,
        options: Mapping[str, Any],
        **fields: Any,
    ) -> Self:
        fields |= kinds.time_limit(
            options.get("timeout"), options.get("until"), options.get("on_timeout")
        )
        key = kinds.state_key(options.get("result_key"), "result_key")
        return self._add(name, kind, code, options, result_key=key, **fields)

    def _signals(self, signals: object, options: Mapping[str, Any], **fields: Any) -> Self:
        code, names = Bindings(), kinds.signal_names(signals)
        name = self._name(options, "+".join(names)[:200])
        if fields.get("approval") and options.get("result_key") is None:
            kinds.state_key(name, "an approval's name")
        fields |= kinds.signal_checks(code, name, options.get("match"), options.get("model"))
        return self._wait(name, SignalWait, code, options, signals=names, **fields)
