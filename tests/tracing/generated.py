"""Profiler traces of jobs that never ran: each rank's part of a model's collectives."""

import json

import numpy as np

from placer.workload.traffic.calls import collectives
from placer.workload.traffic.matrix import KINDS

DESCRIPTIONS = {
    "tp": "TENSOR_MODEL_PARALLEL_GROUP",
    "cp": "CONTEXT_PARALLEL_GROUP",
    "pp": "PIPELINE_MODEL_PARALLEL_GROUP",
    "dp-cp": "DATA_PARALLEL_GROUP_WITH_CP",
    "ep": "EXPERT_MODEL_PARALLEL_GROUP",
    "expert-tp": "EXPERT_TENSOR_PARALLEL_GROUP",
    "expert-dp": "EXPERT_DATA_PARALLEL_GROUP",
}


class Profile:
    """One rank's trace. Sizes are in bytes, as elements of one byte."""

    def __init__(self, rank, world):
        self.rank, self.world, self.events, self.groups = rank, world, [], {}
        self.clock = 0
        self.group(range(world), "default_pg")

    def group(self, members, description=""):
        members = [int(rank) for rank in members]
        name = f"{description}:{'.'.join(map(str, members))}"
        self.groups[name] = {"pg_name": name, "pg_desc": description, "ranks": members}
        return name

    def event(self, name, category, duration=1, **args):
        self.events.append(
            {"ph": "X", "cat": category, "name": name, "ts": self.clock, "dur": duration}
            | {"pid": 1, "tid": 1, "args": args}
        )
        self.clock += duration + 1

    def call(self, operation, group, size, peer=None, splits=()):
        members = self.groups[group]["ranks"]
        ratio = {"all_gather": len(members), "reduce_scatter": 1 / len(members)}.get(operation, 1)
        args = {
            "Collective name": operation,
            "dtype": "Byte",
            "In msg nelems": int(size),
            "Out msg nelems": int(size * ratio),
            "Group size": len(members),
            "Process Group Name": group,
            "In split size": str([int(part) for part in splits]),
        }
        if peer is not None:
            args["Dst Rank" if operation == "send" else "Src Rank"] = int(peer)
        self.event("record_param_comms", "cpu_op", **args)

    def step(self, number, work):
        start = self.clock
        self.clock += 1
        work()
        self.event(f"ProfilerStep#{number}", "user_annotation")
        self.events[-1] |= {"ts": start, "dur": self.clock - start - 1}

    def save(self, folder):
        folder.mkdir(exist_ok=True)
        info = {"backend": "nccl", "rank": self.rank, "world_size": self.world}
        info["pg_config"] = list(self.groups.values())
        path = folder / f"rank{self.rank}.json"
        path.write_text(json.dumps({"distributedInfo": info, "traceEvents": self.events}))
        return path


def record(job, folder, ranks=None, steps=1, described=True, marked=True, route=None):
    """`route(rank, members, size)` gives the splits of an all-to-all."""
    degrees, calls = job.parallelism, collectives(job)
    for rank in range(degrees.world) if ranks is None else ranks:
        profile, known = Profile(rank, degrees.world), {}
        for name, description in DESCRIPTIONS.items():
            (row,) = (row for row in degrees.groups(name) if rank in row)
            if job.model.experts or not name.startswith("e"):
                known[name] = row.tolist(), profile.group(row, description * described)

        def work(profile=profile, known=known):
            for call in calls:
                for row in call.members[(call.members == profile.rank).any(axis=1)].tolist():
                    for _ in range(round(call.count)):
                        _make(profile, known, call, row, route)

        for number in range(steps):
            profile.step(number, work) if marked else work()
        profile.save(folder)
    return folder


def _make(profile, known, call, row, route):
    rank, at = profile.rank, row.index(profile.rank)
    if call.operation == "send":
        profile.call(("send", "recv")[at], known["pp"][1], call.bytes, row[1 - at])
        return
    names = {"tp": ("tp", "expert-tp"), "dp": ("dp-cp", "expert-dp")}.get(call.kind, [call.kind])
    groups = [known[name][1] for name in names if name in known and known[name][0] == row]
    group = groups[0] if groups else profile.group(row)
    if call.operation == "shift":
        profile.call("send", group, call.bytes, row[(at + 1) % len(row)])
        profile.call("recv", group, call.bytes, row[at - 1])
    elif call.operation == "all_to_all" and route:
        splits = route(rank, row, call.bytes)
        profile.call("all_to_allv", group, sum(splits), splits=splits)
    else:
        size = call.bytes / len(row) if call.operation == "all_gather" else call.bytes
        profile.call(call.operation, group, size)


def one_per_stage(job, nth=0):
    stage = job.parallelism.coordinates()["pp"]
    by_stage = [np.flatnonzero(stage == index) for index in range(job.parallelism.pp)]
    return [int(ranks[nth % len(ranks)]) for ranks in by_stage]


def entries(workload, ranks_per_host=8):
    matrix = workload.traffic(ranks_per_host)
    return {
        (int(src), int(dst), KINDS[kind], matrix.phases[phase]): float(size)
        for src, dst, kind, phase, size in zip(
            matrix.src, matrix.dst, matrix.kind, matrix.phase, matrix.bytes, strict=True
        )
    }
