"""Commands that start workflows and work on them."""

import logging
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple, fields
from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated

import typer

from sagafold.api.limit_use import LimitUse
from sagafold.api.parsing import parse_tags, parse_time
from sagafold.cli.app import command
from sagafold.cli.invocation import open_application, open_engine
from sagafold.cli.options import Actor, Reason, parse_duration, parse_object
from sagafold.cli.output import (
    plain,
    print_json,
    print_new_id,
    print_table,
    say,
    text_of,
    to_json,
    wants_json,
)
from sagafold.domain.errors import InvalidArgument
from sagafold.infrastructure.logs import log, logger


class LogLevel(StrEnum):
    debug = "debug"
    info = "info"
    warning = "warning"
    error = "error"


@command("dispatch", "Run")
def dispatch(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A workflow that --app registers.")],
    state: Annotated[
        str | None,
        typer.Argument(
            metavar="STATE",
            help="A JSON object, which for a function has its arguments by name: "
            "text, @file, or - for standard input.",
        ),
    ] = None,
    queue: Annotated[str, typer.Option(help="The queue that it waits in.")] = "default",
    priority: Annotated[int, typer.Option(help="Higher goes first.")] = 0,
    exclusive: Annotated[
        str | None, typer.Option(metavar="KEY", help="Runs with one key go one at a time.")
    ] = None,
    key: Annotated[
        str | None,
        typer.Option("--idempotency-key", "--key", help="The same key always gives the same run."),
    ] = None,
    delay: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Start after 90s, 10m, 2h or 30d.")
    ] = None,
    start_at: Annotated[
        str | None, typer.Option(metavar="TIME", help="Start at an ISO 8601 time; UTC by default.")
    ] = None,
    tag: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="To find it by. Repeat it for more."),
    ] = None,
    actor: Actor = None,
    reason: Reason = None,
) -> None:
    """Record a new run for a worker to take, and print its id. It needs --app."""
    given = parse_object(state, "the state")
    wait = None if delay is None else parse_duration(delay, "--delay")
    moment = parse_time(start_at, "--start-at")
    engine = open_application("dispatch")
    if engine.store_description == "memory://":
        raise InvalidArgument("that engine's store is memory://, so the run would be lost at once")
    print_new_id(
        engine.dispatch(
            name,
            given,
            queue=queue,
            priority=priority,
            exclusive=exclusive,
            idempotency_key=key,
            delay=wait,
            start_at=moment,
            tags=parse_tags(tag),
            actor=actor,
            reason=reason,
        )
    )


@command("worker", "Run")
def worker(
    queue: Annotated[
        list[str] | None, typer.Option(help="Take work only from this queue. Repeat it for more.")
    ] = None,
    concurrency: Annotated[
        int | None, typer.Option(min=1, help="The most handlers that run at once.")
    ] = None,
    until_idle: Annotated[
        bool, typer.Option("--until-idle", help="Exit once nothing is due.")
    ] = False,
    log_level: Annotated[
        LogLevel, typer.Option(case_sensitive=False, help="debug shows every step.")
    ] = LogLevel.info,
) -> None:
    """Run steps and undos until SIGTERM or Ctrl-C, then drain. It needs --app.

    It logs to standard error, unless your module configures logging.
    """
    engine = open_application("a worker")
    names = ", ".join(engine.registered)
    if not names:
        raise InvalidArgument(
            "that engine has no workflows, so a worker has no code to run; "
            "give it Engine(..., workflows=[...])"
        )
    if queue or concurrency:
        engine.configure_worker(queues=queue, concurrency=concurrency)
    with _logging_at(log_level), _interrupted_by_sigterm():
        try:
            log(logging.INFO, f"working on {names} in {engine.store_description}")
            engine.start()
            (engine.run_until_idle if until_idle else _sleep_forever)()
        except KeyboardInterrupt:
            if not engine.stop(timeout=0):
                log(logging.WARNING, "draining: running handlers finish; Ctrl-C stops at once")
            if until_idle:
                raise  # It has not done what was asked, and the exit status must say so.
        finally:
            engine.stop()
        log(logging.INFO, "stopped")


def _sleep_forever() -> None:
    while True:
        time.sleep(0.25)  # A signal that the kernel hands to another thread ends no sleep.


@contextmanager
def _interrupted_by_sigterm() -> Iterator[None]:
    def drain(number: int, frame: object) -> None:
        # Supervisors often send SIGTERM twice, to the process and to its group.
        signal.signal(signal.SIGTERM, lambda number, frame: None)
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        raise KeyboardInterrupt

    earlier = {number: signal.signal(number, drain) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


class _Lines(logging.Formatter):
    """Lines that cannot drive a terminal, or JSON Lines."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        at, message = datetime.fromtimestamp(record.created, UTC), record.getMessage()
        trace = self.formatException(record.exc_info) if record.exc_info else record.exc_text
        if self._as_json:
            about = {name: getattr(record, name, None) for name in ("workflow_id", "step")}
            level = record.levelname.lower()
            return to_json({"at": at, "level": level, "message": message, **about, "trace": trace})
        below = [f"    {line}" for line in trace.split("\n")] if trace else []
        return "\n".join(map(plain, [f"{text_of(at)} {record.levelname:<7} {message}", *below]))


@contextmanager
def _logging_at(level: LogLevel) -> Iterator[None]:
    """To standard error, unless the application has set logging up itself."""
    handler, earlier = logging.StreamHandler(), logger.level
    handler.setFormatter(_Lines(wants_json()))
    root = logging.getLogger()
    if not root.handlers:
        root.addHandler(handler)
    logger.setLevel(level.upper())
    try:
        yield
    finally:
        root.removeHandler(handler)
        logger.setLevel(earlier)


@command("workers", "Run", reads=True)
def workers() -> None:
    """List the live workers."""
    live = open_engine().workers()
    if wants_json():
        print_json(live)
    elif live:
        print_table(
            ["id", "host", "pid", "build", "queues", "concurrency", "runs", "workflows"],
            [
                (
                    w.id,
                    w.host,
                    w.pid,
                    w.build,
                    w.queues or "all",
                    w.concurrency,
                    w.runs,
                    [*w.handlers],
                )
                for w in live
            ],
        )
    else:
        say("no live workers")


@command("limits", "Run", reads=True)
def limits() -> None:
    """List the limits that are in use, and how many runs wait for each."""
    found = open_engine().limit_usage()
    if wants_json():
        print_json(found)
    elif found:
        columns = [field.name.replace("_", " ") for field in fields(LimitUse)]
        print_table(columns, [astuple(each) for each in found])
    else:
        say("no limit is in use")
