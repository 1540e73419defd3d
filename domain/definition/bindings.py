"""From a handler and its options to the `Call` that is stored and the code that is bound."""

from dataclasses import replace
from typing import Any

from sagafold.domain.checks import check_flag, check_seconds
from sagafold.domain.definition.handlers import (
    NO_EFFECT,
    STATE,
    Binding,
    Factory,
    Lookup,
    bind,
    check_factory,
    check_queue,
)
from sagafold.domain.definition.limit import NO_ARGUMENTS, KeyArguments, Limit
from sagafold.domain.definition.plan import Call
from sagafold.domain.definition.policies import DEFAULT_ATTEMPTS, UNSET, RetryPolicy
from sagafold.domain.errors import DefinitionError
from sagafold.domain.moments import Seconds

_DEFAULT_POLICY = RetryPolicy()
_USUAL = Call("")
_DEFAULT_CAP = 3600.0
_RECEIPT_ATTEMPTS, _RECEIPT_CAP = 100, 60.0
"""A receipt is asked for through an outage of an hour and a half, before a person is told."""


def _without_receipt(*arguments: object, **named: object) -> object:
    return NO_EFFECT


class Bindings(dict[str, Binding]):
    """The code that one step brings, by the names that its plan uses."""

    def put(self, name: str, binding: Binding) -> str:
        if self.setdefault(name, binding) != binding:
            known, what = self[name], "choices of exceptions"
            if known.transaction != binding.transaction:
                what = "transactions"
            if known.limit != binding.limit:
                what = "limits"
            if known.target != binding.target:
                what = "handlers"
            raise DefinitionError(
                f"the name {name!r} stands for two different {what}, and runs find their "
                "code by name; give one of the steps its own name="
            )
        return name

    def call(
        self,
        name: str,
        target: Any,
        parameters: tuple[str, ...],
        role: str,
        *,
        max_attempts: int | None = None,
        backoff: Seconds | None = None,
        timeout: Seconds | None = None,
        retry: RetryPolicy | None = None,
        if_uncertain: bool = False,
        lookup: Lookup | None = None,
        pure: bool = False,
        transaction: Factory | None = None,
        is_undo: bool = False,
        limit: Limit | None = None,
        queue: str | None = None,
        for_key: KeyArguments | None = None,
    ) -> Call:
        policy = _DEFAULT_POLICY if retry is None else retry
        if not isinstance(policy, RetryPolicy):
            raise DefinitionError(f"retry must be a RetryPolicy, not {retry!r}")
        if max_attempts is not None:
            policy = replace(policy, max_attempts=max_attempts)
        if backoff is not None:
            policy = replace(policy, backoff=backoff)
        if limit is not None and not isinstance(limit, Limit):
            raise DefinitionError(f"limit= takes a sagafold.Limit, not {limit!r:.80}")
        is_async = bind(target, parameters, role).is_async
        # An item's undo falls under the item's key, whatever the result was.
        for_key = for_key or KeyArguments(parameters[:2])
        given = limit.key_arguments(for_key) if limit else NO_ARGUMENTS
        binding = Binding(
            target, is_async, policy.retry_on, policy.give_up_on, transaction, limit, given
        )
        self.put(name, binding)
        first = check_seconds(policy.backoff, "backoff")
        cap = max(first, _DEFAULT_CAP) if policy.max_backoff is None else policy.max_backoff
        seconds = None if timeout is None else check_seconds(timeout, "timeout")
        if seconds == 0:
            raise DefinitionError("timeout must be more than 0; leave it out for no timeout")
        if check_flag(pure, "pure") and lookup is not None:
            raise DefinitionError(f"the step {name!r} is pure, so there is nothing to look up")
        finder = None
        if transaction is not None:
            check_factory(transaction)
            if pure or lookup is not None:
                raise DefinitionError(
                    f"the step {name!r} has transaction=, so it has an effect and its receipt is "
                    f"its lookup; leave out {'pure' if pure else 'lookup'}="
                )
            # An undo is simply repeated until it succeeds, and a repeat finds the receipt.
            finder = None if is_undo else self._receipt(f"{name}/lookup", binding, seconds, queue)
        elif lookup is not None:
            # A step that may be tried only once can still be asked about as often as usual.
            tries = max(policy.max_attempts or 0, DEFAULT_ATTEMPTS)
            on_any_error = replace(policy, retry_on=BaseException, give_up_on=())
            finder = self.call(
                f"{name}/lookup",
                lookup,
                parameters,
                "a lookup",
                max_attempts=policy.max_attempts and tries,
                timeout=timeout,
                retry=on_any_error,
                limit=limit,
                queue=queue,
                for_key=for_key,
            )
        return Call(
            name,
            policy.max_attempts or UNSET,
            _or_default(first, _USUAL.backoff),
            _or_default(float(policy.factor), _USUAL.factor),
            _or_default(check_seconds(cap, "max_backoff"), _USUAL.cap),
            _or_default(float(policy.jitter), _USUAL.jitter),
            seconds,
            check_flag(if_uncertain, "if_uncertain"),
            finder,
            pure,
            queue=check_queue(queue),
            limit=limit.name if limit else None,
        )

    def _receipt(self, name: str, step: Binding, timeout: float | None, queue: str | None) -> Call:
        self.put(name, Binding(_without_receipt, step.is_async, transaction=step.transaction))
        return Call(
            name,
            _RECEIPT_ATTEMPTS,
            0.5,
            2.0,
            _RECEIPT_CAP,
            0.0,
            timeout,
            reads_receipt=True,
            queue=queue,
        )

    def undo(
        self,
        name: str,
        target: Any,
        if_uncertain: bool,
        parameters: tuple[str, ...] = STATE,
        transaction: Factory | None = None,
        limit: Limit | None = None,
    ) -> Call | None:
        """The undo of a branch or an item, if it has one."""
        if target is not None:
            return self.call(
                name,
                target,
                parameters,
                "this undo",
                if_uncertain=if_uncertain,
                transaction=transaction,
                is_undo=True,
                limit=limit,
            )
        if if_uncertain:
            raise DefinitionError("if_uncertain says when to run an undo; give the undo too")
        if limit is not None:
            raise DefinitionError("undo_limit is the limit of an undo; give the undo too")
        return None

    def pure(self, name: str, target: Any, parameters: tuple[str, ...], role: str) -> str:
        return self.put(name, bind(target, parameters, role, pure=True))


def refuse_undo_of_pure(call: Call | None, undo: Call | None) -> None:
    if call and call.pure and undo:
        raise DefinitionError(f"the step {call.handler!r} is pure, so it has nothing to undo")


def _or_default(number: float, default: float) -> float:
    """msgspec leaves a number out only if it is the very object that is the default."""
    return default if number == default else number
