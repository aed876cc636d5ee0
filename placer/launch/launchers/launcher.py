"""The record that describes a launcher to the rest of placer."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from placer.launch.launchable import Launchable


class RankVariables(NamedTuple):
    """What a launcher calls a rank, its index on its host, and the number of ranks."""

    rank: str
    local_rank: str
    ranks: str


TORCH_VARIABLES = RankVariables("RANK", "LOCAL_RANK", "WORLD_SIZE")


class Script(NamedTuple):
    """A file that starts the job, and its row in LAUNCH.md."""

    name: str
    title: str
    write: Callable[[Launchable], str]  # usually by `shell.launcher`
    # Says why the script cannot follow a plan, if so. The file then only prints that and fails.
    obstacle: Callable[[Launchable], str | None] = lambda _: None
    program: str = "sh"  # what the user runs the file with


class Launcher(NamedTuple):
    """A program that starts ranks. Its scripts run each one as `sh rank.sh NAME COMMAND...`."""

    name: str
    scripts: tuple[Script, ...]
    # Writers by file name. is-plan.sh checks those whose names end in .hostfile or .txt.
    hostfiles: Mapping[str, Callable[[Launchable], str]] = {}
    variables: RankVariables = TORCH_VARIABLES  # rank.sh copies any others to PyTorch's
    rank_setup: str = ""  # lines of shell that rank.sh runs first
    is_scheduler: bool = False  # other launchers may run inside its jobs
