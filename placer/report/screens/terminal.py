"""Tables and paragraphs for the terminal. Names from input files stay plain text."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from placer.report.figures import printable


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style=style)


def print_table(
    console: Console,
    titles: Sequence[str],
    rows: Iterable[Sequence[str]],
    *,
    words: Sequence[int] = (0,),
    stress_first: bool = False,
) -> None:
    """Columns hold numbers, set to the right, unless `words` lists them."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for at, title in enumerate(titles):
        table.add_column(title, justify="left" if at in words else "right", overflow="fold")
    for at, row in enumerate(rows):
        table.add_row(*map(plain, row), style="bold" if stress_first and not at else None)
    console.print(table)


def print_list(console: Console, title: str, items: Iterable[str]) -> None:
    """Bullets whose wrapped lines are indented."""
    if items := list(items):
        console.print(plain(f"\n{title}", "bold"))
        for item in items:
            for at, line in enumerate(plain(item).wrap(console, max(console.width - 2, 20))):
                line.rstrip()
                console.print(Text("  " if at else "- ") + line)


def print_labelled(console: Console, notes: Iterable[tuple[str, str]]) -> None:
    """Paragraphs beside their labels."""
    table = Table.grid(padding=(0, 1))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for label, text in notes:
        table.add_row(f"{label}:", plain(text))
    console.print(table)
