"""Reading a file of workflow ids: a plain list, or a table with a column of them."""

import csv
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from uuid import UUID

from sagafold.cli.options import resolve_id
from sagafold.cli.output import warn
from sagafold.domain.errors import AmbiguousId, InvalidArgument, WorkflowNotFound

_ID = re.compile("[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE)
_PREFIX = re.compile("[0-9a-f]{8}[-0-9a-f]*", re.IGNORECASE)
# A table can have an `id` of its own beside a `workflow_id`.
_HEADINGS = ("workflowid", "workflowids", "runid", "runids", "id", "ids")


def read_ids(path: str) -> list[UUID]:
    source = "standard input" if path == "-" else path
    data = sys.stdin.buffer.read() if path == "-" else Path(path).expanduser().read_bytes()
    try:
        rows = list(_rows(data.decode("utf-8-sig")))
    except UnicodeDecodeError:
        raise InvalidArgument(f"{source} is not UTF-8 text; save it as UTF-8") from None
    except csv.Error as error:
        raise InvalidArgument(f"{source} is not a list or a table of ids: {error}") from None
    column, ids = _id_column(rows[0][1]) if rows else None, []
    for number, cells in rows if column is None else rows[1:]:
        try:
            ids.append(_id_of(_first(cells) if column is None else "".join(cells[column:][:1])))
        except (InvalidArgument, WorkflowNotFound, AmbiguousId) as error:
            raise InvalidArgument(f"line {number} of {source}: {error}") from None
    if not ids:
        warn(f"warning: there are no ids in {source}")
    return ids


def _rows(text: str) -> Iterator[tuple[int, list[str]]]:
    """The number and the cells of each line that is not blank or a `#` comment."""
    lines = ["" if line.lstrip().startswith("#") else line.strip(" ") for line in text.splitlines()]
    top = next((line for line in lines if line), "")
    delimiter = next((mark for mark in "\t;,|" if mark in top), " ")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            yield reader.line_num, cells


def _id_column(cells: list[str]) -> int | None:
    """Where the ids are, if this is a row of headings."""
    if any(map(_PREFIX.fullmatch, cells)):
        return None
    names = [re.sub(r"[-_ ]", "", cell).lower() for cell in cells]
    if "".join(names) in _HEADINGS:  # The one heading of a plain list may have a space in it.
        return next(place for place, name in enumerate(names) if name)
    return next((names.index(heading) for heading in _HEADINGS if heading in names), None)


def _first(cells: list[str]) -> str:
    if sum(bool(_PREFIX.fullmatch(cell)) for cell in cells) > 1:
        raise InvalidArgument(
            "it has more than one id; put one on each line, or head their column workflow_id"
        )
    return cells[0]


def _id_of(text: str) -> UUID:
    if _ID.fullmatch(text):
        return UUID(text)
    if _PREFIX.fullmatch(text):
        return resolve_id(text)
    raise InvalidArgument(
        f"{text!r:.80} is not a workflow id, or at least its first 8 characters; "
        "start each line with one, or head their column workflow_id"
    )
