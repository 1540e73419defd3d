"""What every command on a run has: checked options, a signature, and one way of being applied."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple, Self
from uuid import UUID, uuid4

from pydantic import BaseModel, ConfigDict, Field, PlainValidator, ValidationError

from sagafold.api.arguments import check_key, check_list, check_text, optional_flag
from sagafold.api.selection import Selection
from sagafold.domain import events as ev
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.checks import check_name
from sagafold.domain.decide.commands import require_live
from sagafold.domain.decide.gate import Stake
from sagafold.domain.errors import InvalidArgument, VersionConflict
from sagafold.domain.events import Signature
from sagafold.domain.ports import Transaction
from sagafold.domain.run import Run, command_id
from sagafold.projections.rewind_plan import RewindPlan
from sagafold.worker.registry import Registry

_building = threading.Lock()


@dataclass(frozen=True)
class Spelling:
    """How the command line takes an option, where that is not just `--its-name VALUE`."""

    argument: str | None = None
    """It is given by its place, and this is what the help calls it."""
    opposite: tuple[str, str] | None = None
    """The flag that means False, and its help."""
    required: bool = False


def checked(check: Callable[[Any, str], Any]) -> PlainValidator:
    """`check` is given the value and the option's name, and raises `InvalidArgument`."""
    return PlainValidator(lambda value, info: check(value, info.field_name))


def _whole_number(value: object, what: str) -> object:
    if value is not None and type(value) is not int:
        raise InvalidArgument(f"{what} must be a whole number, not {value!r:.80}")
    return value


def _names(value: Any, what: str) -> list[str] | None:
    if value is None:
        return None
    names = check_list(value, what, "steps' names")
    return [check_name(name, f"a name in {what}", InvalidArgument) for name in names]


Names = Annotated[list[str] | None, checked(_names)]
Flag = Annotated[bool, checked(lambda value, what: bool(optional_flag(value, what)))]
Choice = Annotated[bool | None, checked(optional_flag)]
Number = Annotated[int | None, checked(_whole_number)]
Text = Annotated[str | None, checked(check_text)]


class Setting(NamedTuple):
    """Where a command is being applied, with what code at hand, and in whose name."""

    transaction: Transaction
    registry: Registry
    by: Signature
    new_id: Callable[[], UUID] = uuid4


class Preview(NamedTuple):
    stakes: list[Stake]
    rewind: RewindPlan | None = None


class Command(BaseModel):
    """Something to do to a run. A subclass's docstring and descriptions are its help."""

    model_config = ConfigDict(frozen=True, strict=True, extra="forbid", defer_build=True)

    verb: ClassVar[str]
    """Its name on the command line, in a batch's report and in a plan."""
    done: ClassVar[str]
    """The words that report it, before a workflow's id."""
    events: ClassVar[tuple[type[ev.Commanded], ...]]
    """The run that is given it records one of these, with its idempotency key and its batch."""
    is_repair: ClassVar[bool] = False
    """It has a typed bulk call, and takes filters on the command line."""
    statuses: ClassVar[tuple[str, ...]] = ()
    """The runs that it is for in bulk, unless the caller names statuses or ids."""
    reaches_children: ClassVar[bool] = False
    """In bulk, a child is left to its parent's turn."""

    actor: Text = Field(default=None, description="Who asks, for the audit trail.")
    reason: Text = Field(default=None, description="Why, for the audit trail.")
    expected_version: Number = Field(
        default=None, description="Refuse unless the workflow is still at this version."
    )
    idempotency_key: Annotated[str | None, checked(check_key)] = Field(
        default=None, description="Repeated with the same key, it does nothing more."
    )
    batch: Text = Field(default=None, description="Name the batch. It never repairs a run twice.")

    if not TYPE_CHECKING:  # Type checkers make each command's constructor from its fields.

        def __init__(self, /, **options: Any) -> None:
            if not self.__pydantic_complete__:
                with _building:  # pydantic's deferred build is not safe between threads.
                    type(self).model_rebuild()
            try:
                super().__init__(**options)
            except ValidationError as error:
                raise InvalidArgument(_explain(error)) from None

    def decide(self, saga: WorkflowAggregate, setting: Setting) -> None:
        """Emit its events, refuse, or find that there is nothing to do."""
        raise NotImplementedError

    def preview(self, saga: WorkflowAggregate, setting: Setting) -> Preview:
        """What it would undo, leave standing and run again."""
        return Preview([])

    def apply(self, saga: WorkflowAggregate, setting: Setting) -> WorkflowAggregate:
        """`decide`, unless this is a repeat. Returns the run that the caller is told about."""
        run, key = saga.run, self.idempotency_key
        require_live(run)
        if key is None or not self._is_repeat(run, key):
            self.require_version(run)
            self.decide(saga, setting)
        return saga

    def _is_repeat(self, run: Run, key: str) -> bool:
        return any(run.has_had(command_id(kind, key, self.key_scope())) for kind in self.events)

    def key_scope(self) -> str:
        """What else two commands must share for their one key to make them repeats."""
        return ""

    def require_version(self, run: Run) -> None:
        if self.expected_version not in (None, run.version):
            raise VersionConflict(
                f"workflow {run.id} is at version {run.version}, not {self.expected_version!r}"
            )

    def signature(self, user: str | None) -> Signature:
        return {
            "actor": self.actor,
            "reason": self.reason,
            "key": self.idempotency_key,
            "batch": self.batch,
            "user": check_text(user, "user"),
        }

    def batch_target(self) -> str:
        """The options that make it another repair, rather than another go at the same one."""
        return ""

    def batch_target_in_format_1(self) -> str | None:
        """Where format 1 named the same repair otherwise, that name."""
        return None

    def in_bulk(self, selection: Selection) -> tuple[Self, Selection]:
        """The command that each run of a batch is given, and the runs that it is for."""
        for option in ("expected_version", "idempotency_key", "position"):
            if getattr(self, option, None) is not None:
                flag = option.replace("_", "-")
                raise InvalidArgument(f"{option}= or --{flag} goes only with one workflow's id")
        if selection.criteria.statuses or selection.ids is not None:
            return self, selection
        criteria = replace(selection.criteria, statuses=self.statuses)
        return self, replace(selection, criteria=criteria)


def _explain(error: ValidationError) -> str:
    problems = error.errors(include_url=False)
    if unknown := sorted(str(p["loc"][0]) for p in problems if p["type"] == "extra_forbidden"):
        return f"unknown argument: {', '.join(unknown)}"
    first = problems[0]
    if isinstance(cause := first.get("ctx", {}).get("error"), InvalidArgument):
        return str(cause)
    if first["type"] == "missing":
        return f"{error.title} needs {first['loc'][0]}="
    return f"{first['loc'][0]}: {first['msg']}, not {first['input']!r:.80}"


def require_command(command: object) -> None:
    if not isinstance(command, Command) or type(command) is Command:
        raise InvalidArgument(
            f"expected a command, such as sagafold.commands.Retry(), not {command!r:.80}"
        )
