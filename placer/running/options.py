"""Splits a launcher's line into its own options and the command that it starts."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from placer.rendezvous.planner import PlannerError


class LauncherOption(NamedTuple):
    name: str  # its long name, without dashes
    value: str
    words: Sequence[str]  # as it was typed


@dataclass(frozen=True)
class LauncherLine:
    program: str
    options: Sequence[LauncherOption]
    command: Sequence[str]

    def value(self, *names: str) -> str | None:
        """Return the last value of any of these options, or None if there is none."""
        return next((x.value for x in reversed(self.options) if x.name in names), None)

    def count(self, *names: str) -> int | None:
        if (value := self.value(*names)) is not None and not value.isdecimal():
            raise PlannerError(f"{self.program}'s --{names[0]} is {value!r}, not a plain number")
        return int(value) if value else None

    def refuse(self, names: Collection[str]) -> None:
        """Raise PlannerError if an option is there with which the hosts' order is not placer's."""
        for option in self.options:
            if option.name in names:
                raise PlannerError(f"{self.program}'s {option.words[0]} chooses the hosts or ranks")

    def without(self, *names: str) -> list[str]:
        """Return the program and its options as they were typed, less these options."""
        kept = (option for option in self.options if option.name not in names)
        return [self.program, *(word for option in kept for word in option.words)]


def split_line(
    words: Sequence[str], read: Callable[[Sequence[str]], LauncherOption]
) -> LauncherLine:
    """`read` returns the option with which its words start."""
    options, at = [], 1
    while at < len(words) and words[at].startswith("-") and words[at] != "--":
        options.append(read(words[at : at + 3]))
        at += len(options[-1].words)
    if not (command := words[at + 1 :] if words[at : at + 1] == ["--"] else words[at:]):
        raise PlannerError(f"no command follows the options of {words[0]}")
    return LauncherLine(words[0], options, command)


def long_option(words: Sequence[str], name: str, values: int) -> LauncherOption:
    """Read an option that takes so many values, unless `=` joins one to it."""
    _, equals, value = words[0].partition("=")
    if equals or not values:
        return LauncherOption(name, value, words[:1])
    return LauncherOption(name, " ".join(words[1 : 1 + values]), words[: 1 + values])
