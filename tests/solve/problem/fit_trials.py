"""Sets placer's answer for a small case beside that of the exact check."""

import random

import placer
from tests.solve.problem.fit_cases import broken, exact_placement

AGREEMENTS = {"fits", "fits across rails", "does not fit"}


def fabric_of(case):
    lines = [
        f"gpu{host:04} gpus={','.join(map(str, free))} nics={','.join(map(str, live))}"
        for host, (free, live) in enumerate(zip(case.free, case.live, strict=True))
    ]
    return placer.load_fabric(
        case.fabric,
        hosts=len(case.free),
        gpus_per_host=case.gpus,
        rails=case.rails,
        hosts_per_domain=case.rack,
        gpu_memory=10_000,
        available=lines,
    )


def plan_of(case):
    pool = fabric_of(case)
    degrees = {name: getattr(case, name) for name in ("tp", "dp", "pp", "order")}
    return placer.plan(
        placer.load_workload("llama-8b", fabric=pool, cp=1, vpp=1, zero=1, **degrees),
        pool,
        samples=2,
        ranks_per_host=case.ranks_per_host,
        allow_cross_rail=case.allow_cross_rail,
    )


def where(plan):
    return list(zip(plan.placement.host.tolist(), plan.placement.gpu.tolist(), strict=True))


def plan_trial(case):
    """One of AGREEMENTS, or what placer got wrong."""
    strict = exact_placement(case, keep_rails=True)
    best = strict or (case.allow_cross_rail and exact_placement(case, keep_rails=False))
    return _judged(case, best, set() if strict else {"rail"}, lambda: plan_of(case))


def repair_trial(case, seed):
    """A smaller job loses a host. None if there was no plan to begin with."""
    dice = random.Random(seed)
    case = case._replace(dp=max(case.dp // 2, 1))
    try:
        plan = plan_of(case)
    except placer.DoesNotFitError:
        return None
    old, most = where(plan), dice.choice([0, 0, 4, 100])
    failed = dice.choice(old)[0]
    hosts = [name for at, name in enumerate(plan.placement.fabric.hosts) if at != failed]
    lines = [f"gpu{host:04} gpus={','.join(map(str, free))}" for host, free in enumerate(case.free)]
    after = case._replace(free=tuple(x * (at != failed) for at, x in enumerate(case.free)))
    best = hosts and exact_placement(after, not case.allow_cross_rail, old, most)

    def repaired():
        new = placer.repair(plan, f"gpu{failed:04}", available=lines, max_moves=most)
        pairs = zip(old, where(new), strict=True)
        assert sum(was != now for was, now in pairs if was[0] != failed) <= most
        return new

    return _judged(after, best, {"rail"} if case.allow_cross_rail else set(), repaired)


def _judged(case, best, may_break, make_plan):
    assert not best or broken(case, best) <= may_break
    try:
        plan = make_plan()
    except placer.DoesNotFitError as error:
        if "before it could rule" in str(error):
            return "undecided"
        return "refused, but fits" if best else "does not fit"
    faults = broken(case, where(plan))
    if not best or not faults <= may_break:
        return "crosses rails without need" if best and faults == {"rail"} else "invalid"
    if len(placer.evaluate(plan.workload, plan.placement, samples=2).violations) != len(faults):
        return "evaluate differs"
    if plan.solver.bound > plan.score.tier_bytes:
        return "bound too high"
    return "fits across rails" if faults else "fits"
