"""Judges a placement that is given."""

from collections.abc import Iterable, Sequence

import numpy as np

from placer.errors import InputError
from placer.fabric.graph import Fabric
from placer.fabric.placement import Placement
from placer.files.documents import looks_like_json, validate
from placer.files.text import PathLike, decode, read_bytes
from placer.launch.tables.reading import find_hosts, read_placement
from placer.parallelize.degrees import refuse_if_too_big
from placer.planning.cluster_state import Plans
from placer.planning.results import Evaluation, Sampling
from placer.planning.saved.plan_file import parse_plan, plan_path
from placer.planning.steps import Baselines, all_assumptions, first_valid, place_baselines, prepare
from placer.progress import Progress, announce, listening
from placer.score import faults
from placer.score.background import neighbours_of, refuse_overlap
from placer.score.links.paths import find_paths
from placer.score.rules import broken_rules
from placer.score.scorer import score_paths
from placer.score.timing.sampling import check_samples
from placer.solve.baselines.registry import baseline_names
from placer.solve.candidates import CandidateScorer
from placer.solve.problem.fitting import fitting_pools, strictest_fit
from placer.solve.problem.slots import Rules, usual_slot_size
from placer.workload.workload import Workload


def evaluate(
    workload: Workload,
    ranks: Placement | PathLike,
    fabric: Fabric | PathLike | None = None,
    *,
    seed: int = 0,
    baselines: str | Iterable[str] = (),
    samples: int | None = None,
    ranks_per_host: int | None = None,
    fail: str | Sequence[str] | None = None,
    background: Plans | None = None,
    worst_failures: bool = False,
    progress: Progress | None = None,
) -> Evaluation:
    """Score a placement, or a ranks.csv, plan.json or hostfile, and list the rules it breaks."""
    flags = validate(Sampling, {"seed": seed, "samples": samples}, None)
    rules = validate(Rules, {"ranks_per_host": ranks_per_host}, None)
    names = baseline_names(baselines)
    notes: list[str]
    if isinstance(ranks, Placement):
        workload, cluster = prepare(workload, fabric or ranks.fabric, rules, fail, background)
        placement, notes = _moved_to(ranks, cluster, workload, "The placement"), []
    else:
        workload, cluster = prepare(workload, fabric, rules, fail, background)
        placement, notes = _read(ranks, cluster, workload, rules)
    refuse_overlap(placement, "The placement", neighbours_of(cluster))
    check_samples(workload, placement, flags.samples)
    with listening(progress) as report:
        others = Baselines([], {}, [])
        if names:
            report("Placing the baselines")
            pools = fitting_pools(workload, cluster, rules, flags.seed, is_thorough=True)
            scorer = CandidateScorer(workload, rules, "time", flags.seed, flags.samples)
            others = place_baselines(names, cluster, pools[0].slots.sizes, scorer)
        report("Scoring")
        scores, paths = others.scores(), find_paths(workload, placement)
        score = score_paths(workload, paths, flags.seed, flags.samples)
    return Evaluation(
        workload=workload,
        placement=placement,
        score=score.without_step() if paths.stops_job else score,
        baselines=scores,
        baseline_placements=others.placements(),
        violations=tuple(broken_rules(paths).values()),
        assumptions=all_assumptions(workload, cluster, notes + others.notes),
        worst_failures=faults.worst_failures(workload, placement, progress)
        if worst_failures
        else None,
    )


def quick_evaluation(workload: Workload, fabric: Fabric | PathLike | None) -> Evaluation:
    """The best-fit placement, or failing that any valid one, with no search."""
    workload, cluster = prepare(workload, fabric, Rules(), None, None)
    if workload.job:
        refuse_if_too_big(workload.job, cluster)
    announce("Fitting the job to the free hosts")
    pools, rules = strictest_fit(workload, cluster, Rules(), 0, 0)
    scorer = CandidateScorer(workload, rules, "time", 0, None)
    found = first_valid(pools[0], scorer)
    notes = all_assumptions(workload, cluster, list(pools[0].slots.notes))
    return Evaluation(workload, found.placement, found.score, {}, (), notes)


def _read(
    path: PathLike, fabric: Fabric, workload: Workload, rules: Rules
) -> tuple[Placement, list[str]]:
    path = plan_path(path)
    data = read_bytes(path)
    if not data.startswith(b"PAR1") and looks_like_json(text := decode(data, path)):
        return _moved_to(parse_plan(text, path).placement, fabric, workload, path), []
    usual = usual_slot_size(workload, fabric, rules)
    return read_placement(data, path, fabric, workload.ranks, rules.ranks_per_host, usual)


def _moved_to(
    placement: Placement, fabric: Fabric, workload: Workload, where: PathLike
) -> Placement:
    """The same hosts and GPUs, by name, on another fabric."""
    if placement.ranks != workload.ranks or placement.gpu.max() >= fabric.gpus_per_host:
        raise InputError(
            f"{where} has {placement.ranks:,} ranks on GPUs 0 to {placement.gpu.max()}, but the "
            f"job has {workload.ranks:,} and a host {fabric.gpus_per_host} GPUs; check the flags."
        )
    used, which = np.unique(placement.host, return_inverse=True)
    hosts = find_hosts(fabric, [placement.fabric.hosts[host] for host in used], where)
    return Placement(fabric, hosts[which], placement.gpu)
