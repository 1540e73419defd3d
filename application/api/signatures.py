"""The types of the engine's calls whose result depends on their arguments."""

from collections.abc import Awaitable, Coroutine
from typing import Any, Protocol, TypeVar, Unpack, overload

from sagafold.api.arguments import CommandOptions, DispatchOptions, Input, WorkflowId
from sagafold.domain.definition.builder import Workflow
from sagafold.domain.moments import Seconds
from sagafold.functions.workflows import WorkflowFunction
from sagafold.projections.status import WorkflowStatus

R = TypeVar("R")
Sure = TypeVar("Sure", covariant=True)
Unsure = TypeVar("Unsure", covariant=True)


class _Signal(Protocol[Sure, Unsure]):
    @overload
    def __call__(
        self,
        workflow_id: WorkflowId,
        name: str,
        payload: Any = None,
        **options: Unpack[CommandOptions],
    ) -> Sure: ...

    @overload
    def __call__(
        self,
        workflow_id: WorkflowId,
        name: str,
        payload: Any = None,
        *,
        connection: object = None,
        early: bool = False,
        **options: Unpack[CommandOptions],
    ) -> Unsure: ...


Signal = _Signal[WorkflowStatus, WorkflowStatus | None]
AwaitedSignal = _Signal[
    Coroutine[Any, Any, WorkflowStatus], Coroutine[Any, Any, WorkflowStatus | None]
]


class Run(Protocol):
    @overload
    def __call__(
        self,
        workflow: Awaitable[R],
        *,
        timeout: Seconds | None = None,
        **options: Unpack[DispatchOptions],
    ) -> R: ...

    @overload
    def __call__(
        self,
        workflow: Workflow[Any],
        state: Input = None,
        *,
        timeout: Seconds | None = None,
        **options: Unpack[DispatchOptions],
    ) -> dict[str, Any]: ...

    @overload
    def __call__(
        self,
        workflow: WorkflowFunction[..., Any] | str,
        state: Input = None,
        *,
        timeout: Seconds | None = None,
        **options: Unpack[DispatchOptions],
    ) -> Any: ...


class AwaitedRun(Protocol):
    @overload
    def __call__(
        self,
        workflow: Awaitable[R],
        *,
        timeout: Seconds | None = None,
        **options: Unpack[DispatchOptions],
    ) -> Coroutine[Any, Any, R]: ...

    @overload
    def __call__(
        self,
        workflow: Workflow[Any],
        state: Input = None,
        *,
        timeout: Seconds | None = None,
        **options: Unpack[DispatchOptions],
    ) -> Coroutine[Any, Any, dict[str, Any]]: ...

    @overload
    def __call__(
        self,
        workflow: WorkflowFunction[..., Any] | str,
        state: Input = None,
        *,
        timeout: Seconds | None = None,
        **options: Unpack[DispatchOptions],
    ) -> Coroutine[Any, Any, Any]: ...
