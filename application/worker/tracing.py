"""OpenTelemetry spans for steps and undos. They cost nothing until the host imports its API."""

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sagafold.worker.job import Job

_NO_SPAN = nullcontext()
_API = "opentelemetry.trace"


def _propagator() -> Any:
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    return TraceContextTextMapPropagator()


def current_trace() -> str | None:
    """The dispatcher's W3C `traceparent`, which the run keeps."""
    if _API not in sys.modules:
        return None
    carrier: dict[str, str] = {}
    _propagator().inject(carrier)
    return carrier.get("traceparent")


def span(job: "Job") -> AbstractContextManager[object]:
    if _API not in sys.modules:
        return _NO_SPAN
    from opentelemetry import trace

    execution = job.execution
    return trace.get_tracer("sagafold").start_as_current_span(
        f"undo {execution.name}" if execution.role == "undo" else execution.name,
        context=_propagator().extract({"traceparent": job.trace} if job.trace else {}),
        attributes={
            "sagafold.workflow": job.workflow,
            "sagafold.workflow_id": job.run_id,
            "sagafold.step": execution.name,
            "sagafold.role": execution.role,
            "sagafold.attempt": job.attempt,
            "sagafold.idempotency_key": job.key,
        },
    )
