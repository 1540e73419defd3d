"""Drawing the demo. On a terminal, the service's records stay in view below the story."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from queue import SimpleQueue
from typing import get_args

from rich import box
from rich.console import Console, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from sagafold.demo.service import Call, Kind, Record

_WIDTH = 80
_LOOKS = {"created": ("+", "green"), "removed": ("-", "magenta"), "refused": ("!", "red")}
_STEPS = {"user": "create_user", "subscription": "create_subscription", "charge": "charge_card"}
_UNDOS = {"user": "delete_user", "subscription": "cancel_subscription", "charge": "refund_charge"}


class Stage:
    def __init__(self, screen: Console, beat: float) -> None:
        self._screen, self._beat = screen, beat
        self._calls: SimpleQueue[Call | None] = SimpleQueue()
        self._records: dict[str, Record] = {}
        self._live: Live

    def report(self, call: Call) -> None:
        """Called on the engine's threads. Only `watch` draws, so a closed pipe fails no step."""
        self._calls.put(call)

    @contextmanager
    def act(self, title: str) -> Iterator[None]:
        self._print(Text(f"\n{title}", "bold cyan"), indent=0)
        # A Live that is started again erases as many lines as it last drew.
        self._live = Live(self._table(), console=self._screen, auto_refresh=False, transient=True)
        if self._screen.is_terminal:
            self._live.start(refresh=True)
        try:
            yield
        finally:
            self._live.stop()
        self._screen.print(self._table())
        self._pause(3)

    def watch(self, work: Callable[[], None]) -> None:
        """Show the service's calls as they happen, until `work` returns."""
        with ThreadPoolExecutor(1) as pool:
            working = pool.submit(work)
            working.add_done_callback(lambda _: self._calls.put(None))
            while call := self._calls.get():
                self._show(call)
        working.result()
        self._pause(1)

    def say(self, text: str, style: str = "", *, indent: int = 2) -> None:
        self._print(Text(text, style), indent)
        self._pause(len(text) / 30)

    def code(self, text: str) -> None:
        self._print(Text.assemble((">>> ", "dim"), (text, "yellow")), indent=2)
        self._pause(2)

    def commands(self, described: dict[str, str]) -> None:
        for line, purpose in described.items():
            self._screen.print(f"  # {purpose}", style="dim", soft_wrap=True)
            self._screen.print(f"  {line}", style="bold", soft_wrap=True)

    def _show(self, call: Call) -> None:
        record, (sign, colour) = call.record, _LOOKS[call.outcome]
        undoing = call.outcome == "removed"
        line = Text.assemble(
            ("undo " if undoing else "step ", colour),
            f"{(_UNDOS if undoing else _STEPS)[record.kind]:<21}",
            (f"{sign} {record.id or 'declined':<9}", f"bold {colour}"),
            (record.label, "strike dim" if undoing else ""),
        )
        if call.outcome == "created":
            self._records[record.id] = record
        self._live.update(self._table(record, colour))
        self._print(line, indent=4)
        if undoing:
            del self._records[record.id]
        self._pause(0.7)
        self._live.update(self._table(), refresh=self._live.is_started)

    def _table(self, changed: Record | None = None, colour: str = "") -> RenderableType:
        table = Table(box=box.ROUNDED, border_style="dim", caption="the service's records")
        cells = []
        for kind, width in zip(get_args(Kind), (15, 27, 21), strict=True):
            table.add_column(f"{kind}s", width=width)
            lines = [
                Text(
                    f"{record.id} {record.label}", f"reverse {colour}" if record == changed else ""
                )
                for record in self._records.values()
                if record.kind == kind
            ]
            cells.append(Text("\n").join(lines))
        table.add_row(*cells)
        return Padding.indent(table, 2)

    def _print(self, text: Text, indent: int) -> None:
        lines = text.wrap(self._screen, min(_WIDTH, self._screen.width) - indent)
        for line in lines:
            line.rstrip()
            self._screen.print(Text(" " * indent if line else "") + line)

    def _pause(self, beats: float) -> None:
        time.sleep(beats * self._beat)
