"""The workload of a job that is being launched, read from its own command."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from placer.fabric.graph import Fabric
from placer.parallelize.load import workload_as_written
from placer.workload.model.catalogue import find_model
from placer.workload.readers.configs.completing import complete
from placer.workload.readers.configs.load import read_job
from placer.workload.workload import Workload


class RunningJob(NamedTuple):
    workload: Workload
    assumed: tuple[str, ...]  # such as "the model" and "the degrees"


def ranks_per_host_of_command(words: Sequence[str], config: Any = None) -> int | None:
    """Return how many ranks a command, its scripts or the `config` files start on each host."""
    count: int | None = read_job({"config": config}, words).get("ranks_per_host")
    # A host's only task usually starts more ranks itself.
    return None if count == 1 else count


def workload_of_command(
    words: Sequence[str], gpus: int, fabric: Fabric, flags: Mapping[str, Any] | None = None
) -> RunningJob:
    """Read the job that a command starts on so many GPUs, and assume what it does not say.

    `flags` are the WORKLOAD flags by keyword, `model` and `config` included, and override the
    command; None leaves one out. Nothing is searched for or downloaded. InputError means that a
    flag is wrong, or that the command sets a degree to something unreadable or impossible.
    """
    given = {name: value for name, value in (flags or {}).items() if value is not None}
    if isinstance(given.get("model"), str):
        given["model"] = find_model(given["model"])
    written = read_job(given | {"gpus": gpus}, words)
    completed = complete(written, gpus, fabric.gpus_per_host, is_running=True)
    return RunningJob(workload_as_written(completed, fabric), completed.assumed)
