"""Clusters drawn as text: `.` is a free host, `x` a busy one; a space ends a leaf, `|` a pod.

Hosts are numbered from 0, left to right.
"""

import numpy as np

import placer
from benchmarks.cases import host_names, rank_traffic
from placer.solve import prepare
from placer.solve.baselines.registry import run_baselines
from placer.solve.baselines.request import FreePlaceTree
from placer.solve.candidates import CandidateScorer
from placer.solve.problem.slots import Rules


def _read(drawing):
    """Each host's leaf, pod and root, and the free hosts."""
    leaves = [(pod, leaf) for pod, text in enumerate(drawing.split("|")) for leaf in text.split()]
    labels = [(at, pod, 0) for at, (pod, leaf) in enumerate(leaves) for _ in leaf]
    marks = "".join(leaf for _, leaf in leaves)
    return np.array(labels).T, np.flatnonzero([mark == "." for mark in marks])


def tree(drawing):
    labels, free = _read(drawing)
    return FreePlaceTree.of(free, labels[:, free])


def fabric(drawing, folder):
    (leaf, pod, _), free = _read(drawing)
    lines = [
        f"SwitchName=l{at} Nodes={','.join(host_names(np.flatnonzero(leaf == at)))}"
        for at in np.unique(leaf)
    ]
    lines += [
        f"SwitchName=p{at} Switches={','.join(f'l{x}' for x in np.unique(leaf[pod == at]))}"
        for at in np.unique(pod)
    ]
    lines.append(f"SwitchName=core Switches=p[0-{pod.max()}]")
    (folder / "topology.conf").write_text("\n".join(lines))
    return placer.load_fabric(folder / "topology.conf", available=",".join(host_names(free)))


def workload(job, folder):
    rank_traffic(job.edges(), job.hosts).to_csv(folder / "traffic.csv", index=False)
    return placer.load_traffic(folder / "traffic.csv")


def best(name, work, cluster, objective="bytes"):
    """The baseline's best candidate, or None if it refuses."""
    pools = prepare(work, cluster, Rules(), 0).pools
    [(_, found)] = run_baselines([name], pools, CandidateScorer(work, Rules(), objective, 0, 2))
    return found
