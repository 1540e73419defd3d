"""The export format, and reading it with no database. A file is trusted in nothing."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Any
from uuid import UUID

import msgspec

from sagafold.audit import chain
from sagafold.audit.checkpoint import Head
from sagafold.audit.files import FilePath, path_of
from sagafold.audit.findings import Broken, InvalidFile, Problem, Verification, require_digest
from sagafold.audit.readable import require_readable
from sagafold.domain import events as ev
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.checks import without_repeats
from sagafold.domain.errors import storable
from sagafold.infrastructure.journal import PLAIN, split, unsplit
from sagafold.infrastructure.streams import STREAM_ID, Row

KIND = "sagafold-history"
VERSION = 2
"""Version 1 has the same layout, and only events of format 1."""
SCHEMA = Path(__file__).with_name("history.schema.json")

Source = FilePath | Mapping[str, Any]
"""An export's path, or what `export_workflow` returned."""


class Entry(msgspec.Struct, forbid_unknown_fields=True):
    version: int
    topic: str
    hash: str
    body: str

    @property
    def plaintext(self) -> bytes:
        # A body must open with a brace, which `unsplit` takes on trust.
        body = storable(self.body).encode() if self.body.startswith("{") else b""
        return unsplit(storable(self.hash), body)


class Stream(msgspec.Struct, forbid_unknown_fields=True):
    id: Annotated[str, msgspec.Meta(pattern=rf"^{STREAM_ID.pattern}\Z")]
    events: Annotated[list[Entry], msgspec.Meta(min_length=1)]


class Document(msgspec.Struct, forbid_unknown_fields=True):
    format: str
    version: Annotated[int, msgspec.Meta(ge=1, le=VERSION)]
    digest: str
    workflows: Annotated[list[Stream], msgspec.Meta(min_length=1)]


@dataclass
class Export:
    """A sound export. The exported workflow comes first, and each child after its parent."""

    document: Document
    events: dict[UUID, list[ev.Event]] = field(default_factory=dict)
    sagas: dict[UUID, WorkflowAggregate] = field(default_factory=dict)

    @property
    def workflow_id(self) -> UUID:
        return UUID(self.document.workflows[0].id)

    @property
    def digest(self) -> str:
        return self.document.digest


def entry_of(version: int, topic: str, plaintext: bytes) -> Entry:
    digest, body = split(plaintext)
    return Entry(version, topic, digest, body.decode())


def document_of(streams: list[Stream]) -> Document:
    return Document(KIND, VERSION, _digest(streams), streams)


def _digest(streams: list[Stream]) -> str:
    heads = (Head(s.id, s.events[-1].version, s.events[-1].hash) for s in streams)
    return sha256("".join(f"{head}\n" for head in heads).encode()).hexdigest()


def read_history(source: Source) -> Export:
    """The events of an export, checked and folded. Raises `InvalidFile` at any fault."""
    return _sound(_load(source))


def parse_history(content: bytes) -> Export:
    return _sound(_parse(content, "the export"))


def verify_export(source: Source, *, digest: str | None = None) -> Verification:
    """Check an export's chains and digest. Raises `InvalidFile` if it is not an export at all."""
    document = _load(source)
    require_digest(document.digest, digest)
    return _examine(document)[1]


def _sound(document: Document) -> Export:
    history, report = _examine(document)
    if not report.ok:
        raise InvalidFile(f"the export is not sound: {report.problems[0].message}")
    return history


def _load(source: Source) -> Document:
    if isinstance(source, Mapping):
        return _convert(source, "the export")
    path = path_of(source)
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InvalidFile(f"cannot read {path!s:.200}: {error.strerror}") from None
    return _parse(content, str(path))


def _parse(content: bytes, name: str) -> Document:
    try:
        tree = json.loads(content, object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        raise InvalidFile(f"{name} is not valid JSON: {error!s:.200}") from None
    return _convert(tree, name)


def _convert(tree: Any, name: str) -> Document:
    if not isinstance(tree, Mapping) or tree.get("format") != KIND:
        raise InvalidFile(f"{name} is not a sagafold export")
    if isinstance(version := tree.get("version"), int) and VERSION < version < 10**9:
        raise InvalidFile(
            f"{name} has format {version}, from a newer sagafold; this one reads format "
            f"{VERSION}, so upgrade sagafold"
        )
    try:
        return msgspec.convert(tree, Document)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InvalidFile(f"{name} is damaged: {error!s:.200}") from None


def _examine(document: Document) -> tuple[Export, Verification]:
    history, report = Export(document), Verification(digest=document.digest)
    for stream in document.workflows:
        try:
            events = _events(stream)
            saga = chain.fold(stream.id, events)
            require_readable(saga, events)
        except Broken as broken:
            report.note(broken.problem)
        else:
            history.events[saga.id], history.sagas[saga.id] = events, saga
            report.workflows += 1
            report.events += len(events)
    if report.ok and (fault := _family_fault(history) or _digest_fault(document)):
        report.note(Problem("changed", document.workflows[0].id, None, fault))
    return history, report


def _digest_fault(document: Document) -> str | None:
    if _digest(document.workflows) == document.digest:
        return None
    return "the digest does not match: it was changed, or a workflow's last events were"


def _family_fault(history: Export) -> str | None:
    if len(history.sagas) < len(history.document.workflows):
        return "a workflow appears twice"
    awaited: dict[str, str] = {}
    for workflow_id, saga in history.sagas.items():
        run = saga.run
        if workflow_id != history.workflow_id and awaited.pop(run.id, "") != run.origin.parent:
            return f"workflow {run.id} is not the child of one before it"
        awaited |= dict.fromkeys(chain.children_of(history.events[workflow_id]), run.id)
    return next((f"the child workflow {child!s:.80} was removed" for child in awaited), None)


def _events(stream: Stream) -> list[ev.Event]:
    rows: list[Row] = [
        (entry.version, entry.topic, entry.plaintext, place, None)
        for place, entry in enumerate(stream.events)
    ]
    events = list(chain.checked(stream.id, rows, PLAIN))
    for event in events:
        version, is_start = event.originator_version, type(event) is ev.WorkflowStarted
        stands_in = type(event) is ev.EarlierRounds and event is not events[0]
        if is_start != (version == 1) or stands_in or type(event) is ev.WorkflowPruned:
            raise chain.invalid(stream.id, version, f"{event.NAME} cannot be at that place")
    return events
