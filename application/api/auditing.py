"""Proving, exporting and retiring history."""

import json
import logging
from datetime import datetime
from typing import Any, TextIO, Unpack, cast
from uuid import UUID

import msgspec

from sagafold.api.arguments import Attributed, WorkflowId, attribution, optional_moment
from sagafold.api.filters import criteria_of
from sagafold.api.parts import Parts
from sagafold.audit import interventions, transfer
from sagafold.audit.checkpoint import Checkpoint, CheckpointFile, write_checkpoint
from sagafold.audit.erasure import Erased, erase_onward
from sagafold.audit.files import FilePath, path_of, replacing
from sagafold.audit.findings import Rebuilt, Verification, require_digest
from sagafold.audit.history_file import Source, read_history
from sagafold.audit.interventions import Intervention
from sagafold.audit.rebuild import rebuild as rebuild_tables
from sagafold.audit.retention import Pruned, Pruner
from sagafold.audit.verify import verify as verify_store
from sagafold.domain.checks import check_count, check_seconds
from sagafold.domain.errors import CommandRefused, InvalidArgument
from sagafold.domain.moments import SECOND, Seconds
from sagafold.domain.run import Run
from sagafold.domain.tags import Tags
from sagafold.infrastructure.hosts.sqlite import Mirror
from sagafold.infrastructure.listing import RunListing
from sagafold.infrastructure.logs import log
from sagafold.infrastructure.migrations.migrate import is_stale
from sagafold.infrastructure.streams import is_shared
from sagafold.worker.delivery import deliver_all


def rebuild_if_stale(parts: Parts) -> None:
    if is_stale(parts.store):
        log(logging.WARNING, f"rebuilding the tables of {parts.store.description} from its log")
        for problem in rebuild(parts).problems:
            log(logging.ERROR, f"not rebuilt: {problem.message}", problem.stream)


def rebuild(parts: Parts) -> Rebuilt:
    """Make every table beside the event log again from it. Workers can keep running."""
    report = rebuild_tables(parts.runs)
    parts.local_worker.nudge()
    return report


def audit(
    parts: Parts,
    workflow_id: WorkflowId | None = None,
    *,
    command: str | None = None,
    actor: str | None = None,
    batch: str | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    limit: int | None = None,
) -> list[Intervention]:
    """Commands given to workflows, oldest first. `limit` keeps the latest.

    `actor` matches the claimed actor or the operating system's user.
    """
    if command is not None and command not in (known := sorted(interventions.commands())):
        raise InvalidArgument(f"command must be one of {', '.join(known)}, not {command!r:.80}")
    if limit is not None:
        check_count(limit, "limit", InvalidArgument)
    first, end = optional_moment(since, "since"), optional_moment(until, "until")
    stream = None if workflow_id is None else parts.load(workflow_id).run.id

    def wanted(record: interventions.Record) -> bool:
        return (
            command in (None, record.command)
            and (actor is None or actor in (record.actor, record.user))
            and batch in (None, record.batch)
            and (first is None or record.at >= first)
            and (end is None or record.at < end)
        )

    return interventions.search(parts.store, stream, wanted, limit)


def verify(
    parts: Parts, checkpoint: FilePath | None = None, *, digest: str | None = None
) -> Verification:
    """Check every hash chain, and that rows and snapshots equal a fresh fold.

    With a `checkpoint` file, also check that all it saw is still there. `digest` is the one
    that the checkpoint must have.
    """
    if checkpoint is None:
        if digest is not None:
            raise InvalidArgument("a digest is checked against its checkpoint; give that too")
        return verify_store(parts.runs, None)
    witness = CheckpointFile(path_of(checkpoint))
    require_digest(witness.digest, digest)
    return verify_store(parts.runs, witness)


def checkpoint(parts: Parts, to: FilePath | TextIO) -> Checkpoint:
    """Write the last hash of every workflow to a file, to keep away from the database."""
    now = parts.clock.micros()
    if hasattr(to, "write"):
        return write_checkpoint(parts.store, now, cast(TextIO, to))
    with replacing(to, parts.store) as out:
        return write_checkpoint(parts.store, now, out)


def export_workflow(
    parts: Parts, workflow_id: WorkflowId, path: FilePath | None = None
) -> dict[str, Any]:
    """The whole history of a workflow and its children, as JSON values, in plaintext."""
    document: dict[str, Any] = msgspec.to_builtins(
        transfer.export(parts.runs, parts.load(workflow_id).run.id)
    )
    if path is not None:
        with replacing(path, parts.store) as out:
            print(json.dumps(document, indent=2), file=out)
    return document


def import_workflow(parts: Parts, source: Source, **options: Unpack[Attributed]) -> UUID:
    """Load an export, for inspection. It never runs, but it can be forked."""
    by, history = attribution(options, parts.user), read_history(source)
    if _has_followers(parts):
        raise CommandRefused(
            "this log is a host application's, whose followers would act on the imported "
            "events; import into a store of its own"
        )
    transfer.load(parts.runs, history, by)
    return history.workflow_id


def prune(
    parts: Parts,
    older_than: Seconds,
    *,
    dry_run: bool = False,
    followers_at: int | None = None,
    **options: Unpack[Attributed],
) -> Pruned:
    """Replace with tombstones the finished families that have not changed for `older_than`,
    and remove the rounds of restarted runs, and the ticks of schedules, that are as old.

    In a host's log, `followers_at` is the notification id that its slowest follower has read.
    """
    age = round(check_seconds(older_than, "older_than", InvalidArgument) * SECOND)
    pruner = _pruner(parts, parts.clock.micros() - age, followers_at, options)
    return pruner.prune(dry_run=dry_run)


def erase(
    parts: Parts,
    workflow_id: WorkflowId | None = None,
    *,
    tags: Tags | None = None,
    followers_at: int | None = None,
    **options: Unpack[Attributed],
) -> Erased:
    """Remove the data of a finished workflow, or of all that have these `tags`, and that of their
    children, forks and detached runs. Returns their ids, and in `left` those that must stay.

    On SQLite this rewrites the whole file, so that no deleted byte remains.
    """
    criteria = criteria_of({"tags": tags})
    if (workflow_id is None) != bool(criteria.tags):
        raise InvalidArgument("erase takes either a workflow's id or at least one tag")
    pruner = _pruner(parts, None, followers_at, options)
    if workflow_id is None:
        deliver_all(parts.runs)  # A run that is still in the inbox has no tags to be found by.
        run_ids = [run.id for run in RunListing(parts.store).every(criteria)][::-1]
    else:
        run_ids = [_erase_family(parts, pruner, parts.load(workflow_id).run)]
    erased = erase_onward(parts.store, pruner, run_ids)
    for left in erased.left:
        message = f"workflow {left.workflow_id} was not erased: {left.reason}"
        log(logging.WARNING, message, str(left.workflow_id))
    parts.store.scrub()
    return erased


def _erase_family(parts: Parts, pruner: Pruner, run: Run) -> str:
    if run.origin.parent and parts.store.phases([run.origin.parent]):
        raise CommandRefused(
            f"workflow {run.id} is part of its parent {run.origin.parent}; erase that instead"
        )
    if run.inert != "erased":
        pruner.remove([run.id])
    for kept in pruner.report.kept:
        raise CommandRefused(f"workflow {run.id} cannot be erased: {kept.reason}")
    return run.id


def _pruner(
    parts: Parts, cutoff: int | None, followers_at: int | None, options: Attributed
) -> Pruner:
    by = attribution(options, parts.user)
    if isinstance(parts.store, Mirror):
        raise CommandRefused(
            "the host keeps its own copy of the log in memory, where nothing can be deleted"
        )
    if followers_at is None and _has_followers(parts):
        raise InvalidArgument(
            "this log is a host application's, and its followers must not miss events: pass "
            "followers_at= (--followers-at), the notification id that the slowest has read"
        )
    if followers_at is not None and (type(followers_at) is not int or followers_at < 0):
        raise InvalidArgument(f"followers_at is a notification id, not {followers_at!r:.80}")
    return Pruner(parts.runs, by, cutoff=cutoff, followers_at=followers_at)


def _has_followers(parts: Parts) -> bool:
    """A host's log can also be opened by its URL."""
    return parts.host is not None or is_shared(parts.store)
