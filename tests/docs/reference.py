"""Writes docs/reference/commands.md from the commands' help: python -m tests.docs.reference"""

import typer.main

from placer.cli import help as helps
from placer.cli.app import app
from tests.docs.pages import ROOT

PAGE = ROOT / "docs/reference/commands.md"
_SHARED = ("Workload", "Trace", "Cluster", "Launch")
_OPENING = """\
# Commands

Every command takes `--help`. All but `run` take `--json`, which prints JSON alone on standard
output. Progress goes to standard error. Text follows the terminal's width or `COLUMNS`, and is
plain in a pipe. Only the progress spinner has a colour, and `NO_COLOR` removes it.

| Exit code | Meaning |
|---|---|
| 0 | Done |
| 1 | placer ran out of memory, or standard output is full |
| 2 | Bad input |
| 3 | The job does not fit |
| 4 | A check found faults |
| 130 | Interrupted |

Commands that write files take `--force`, to [replace](formats.md#what-is-replaced) files that
placer did not write or that changed. A flag that several commands share is explained where it
first appears.

`placer --install-completion` makes bash, zsh, fish or PowerShell complete commands, flags, and the
names of models, fabrics and policies. `--show-completion` prints the script instead.
"""


def commands(group=None, path="placer"):
    """Each command by its full name."""
    group = group or typer.main.get_command(app)
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{path} {name}")
        else:
            yield f"{path} {name}", command


def _table(rows):
    cells = ([f"`{term}`", meaning] for term, meaning in rows)
    lines = ("| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in cells)
    return "\n".join(["| Give | Meaning |", "|---|---|", *lines])


def reference():
    """Return the page, with each flag explained once and `plan`'s groups of flags at the end."""
    found = dict(commands())
    of_plan = helps.flag_sections(found["placer plan"])
    parts, explained = [_OPENING.strip()], set()
    for path, command in found.items():
        own, groups = [], []
        for title, rows in helps.flag_sections(command).items():
            shared = of_plan[title] if title in _SHARED else []
            if len(set(rows) & set(shared)) > len(shared) / 2:
                others = {
                    term for each in helps.flag_sections(command).values() for term, _ in each
                }
                lacks = [f"`{term.split()[0]}`" for term, _ in shared if term not in others]
                but = f" (except {', '.join(lacks)})" if lacks else ""
                groups.append(f"[{title.lower()} flags](#{title.lower()}-flags){but}")
                rows = [row for row in rows if row not in shared]
            own += [row for row in rows if row[0] not in ("--json", "--force")]
        groups = [f"`{row[0]}`" for row in own if row in explained] + groups
        own = [row for row in own if row not in explained]
        explained.update(own)
        parts += [f"## {path}", helps.description(command)]
        parts.append(f"```sh\n{helps.examples(command)}\n```")
        if own:
            parts.append(_table(own))
        if groups:
            parts.append(f"It {'also takes' if own else 'takes'} {', '.join(groups)}.")
    for title in _SHARED:
        parts += [f"## {title} flags", _table(of_plan[title])]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), "utf-8")
