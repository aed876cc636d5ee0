"""NVIDIA's ft_launcher, which starts on each host and sorts the hosts by CROSS_SLURM_PROCID."""

from placer.rendezvous.planner import PlannerError
from placer.running.attempt import Attempt, CommandLine
from placer.running.tasks import TaskCommand

_SORT_KEY = "CROSS_SLURM_PROCID"


def ordered(attempt: Attempt) -> CommandLine:
    """Plan on every host. The plan repeats, and the hosts have no other way to share it."""
    for name in (_SORT_KEY, "NVRX_INFRA_RANK_FROM_NODENAME"):
        if attempt.environment.get(name):
            raise PlannerError(f"{name} already sets ft_launcher's order")
    hosts = attempt.allocation()
    if (own := next((at for at, x in enumerate(hosts) if attempt.is_own(x)), None)) is None:
        raise PlannerError(f"{attempt.own_host.name} is not a host of the Slurm job")
    if own:
        attempt.stay_quiet()
    # If every host asked every other where it is, Slurm would get a job step from each.
    if attempt.own_host.domain:
        raise PlannerError("only `placer run` in front of srun can learn the hosts' NVLink cliques")
    order = attempt.ordered(
        hosts, TaskCommand(attempt.command, attempt.environment).agent_ranks, may_survey=False
    )
    # Keys must differ but may have gaps. These do, even if some host has another plan or none.
    key = (order.index(hosts[own]) + 1) * len(hosts) + own
    return CommandLine(attempt.command, {_SORT_KEY: str(key)})
