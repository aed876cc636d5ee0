"""Lines, tables and lists for the terminal. Names from input files stay plain text."""

from collections.abc import Iterable, Sequence
from typing import IO

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from placer.report.figures import printable


class Screen:
    def __init__(self, file: IO[str]) -> None:
        self.console = Console(file=file, highlight=False, markup=False, emoji=False)

    def line(self, text: str = "", wrap: bool = True) -> None:
        self.console.print(_plain(text), soft_wrap=not wrap)

    def heading(self, text: str, wrap: bool = True) -> None:
        self.console.print(_plain(text, "bold"), soft_wrap=not wrap)

    def table(
        self,
        titles: Sequence[str],
        rows: Iterable[Sequence[str]],
        *,
        words: Sequence[int] = (0,),
        stress_first: bool = False,
        gap: bool = True,
    ) -> None:
        """Print a table, below a blank line if `gap`. Columns not in `words` align right."""
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for at, title in enumerate(titles):
            table.add_column(title, justify="left" if at in words else "right", overflow="fold")
        for at, row in enumerate(rows):
            table.add_row(*map(_plain, row), style="bold" if stress_first and not at else None)
        if gap:
            self.line()
        self.console.print(table)

    def bullets(self, title: str, items: Iterable[str]) -> None:
        """Print a titled list, unless it is empty."""
        if items := list(items):
            self.heading(f"\n{title}")
            width = max(self.console.width - 2, 20)
            for item in items:
                for at, line in enumerate(_plain(item).wrap(self.console, width)):
                    line.rstrip()
                    self.console.print(Text("  " if at else "- ") + line)

    def labelled(self, notes: Iterable[tuple[str, str]]) -> None:
        """Print paragraphs beside their labels."""
        table = Table.grid(padding=(0, 1))
        table.add_column(style="bold", no_wrap=True)
        table.add_column(overflow="fold")
        for label, text in notes:
            table.add_row(f"{label}:", _plain(text))
        self.console.print(table)


def _plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style=style)
