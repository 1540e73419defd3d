"""How a body ends its round."""

from collections.abc import Coroutine
from typing import Any, NoReturn

from sagafold.functions.requests import Request, Scope, require_scope


class Restarting(Request):
    def __init__(self, scope: Scope, arguments: dict[str, Any]) -> None:
        super().__init__("restart", scope)
        self.arguments = arguments


def restart(**arguments: Any) -> Coroutine[Any, Any, NoReturn]:
    """Begin the run again, with these arguments. What it has done so far stands for good.

    It raises `PermanentError` while another part of a `gather` or a `first` is still going.

    A parent waits for its child's last round, and can undo only that one. A retry or a rewind that
    would start such a child over asks for `repeat=`. A pivot of any round holds for the parent.

    An attempt that timed out can finish after its round, and is then unresolved. A run keeps track
    of its latest 32 such attempts.
    """
    request: Any = Restarting(require_scope("restart()"), arguments)
    return request  # type: ignore[no-any-return]
