"""Models small enough to count by hand."""

from collections import Counter

from placer.workload.job import Job
from placer.workload.model.shape import Model
from placer.workload.parallelism import Parallelism, full_order
from placer.workload.traffic.matrix import KINDS
from placer.workload.workload import Workload

HIDDEN, TOKENS = 16, 32
ATTENTION = 16 * 16 + 2 * 16 * 8 + 16 * 16  # queries, keys and values of 2 heads, output
MLP = 3 * 16 * 48
NORMS = 2 * 16
LAYER = ATTENTION + MLP + NORMS
EMBEDDING = 100 * 16
PARAMETERS = 8 * LAYER + 2 * EMBEDDING + 16
ACTIVATION = TOKENS * HIDDEN * 2
EXPERT = 3 * 16 * 24
EXPERTS = {"count": 4, "top_k": 2, "ffn": 24}


def model(**changes):
    shape = {"layers": 8, "hidden": 16, "heads": 4, "kv_heads": 2, "ffn": 48, "vocab": 100}
    return Model.model_validate({"name": "toy"} | shape | changes)


def job(shape=None, micro_batches=1, order="tp-dp-pp", **settings):
    axes = [axis for axis in ("tp", "pp", "dp", "cp", "ep", "etp", "vpp") if axis in settings]
    degrees = Parallelism(order=full_order(order), **{axis: settings.pop(axis) for axis in axes})
    batch = micro_batches * degrees.dp * settings.get("micro_batch", 1)
    return Job(shape or model(), degrees, TOKENS, batch, **settings)


def edges(traffic, kind):
    """Bytes of one kind, by source and destination."""
    found = Counter()
    for at in (traffic.kind == KINDS.index(kind)).nonzero()[0]:
        found[int(traffic.src[at]), int(traffic.dst[at])] += float(traffic.bytes[at])
    return dict(found)


def sent(run, kind):
    """With a rank per host, every ring is a plain cycle in rank order."""
    return edges(Workload("toy", run).traffic(ranks_per_host=1), kind)


def cycles(size, *groups):
    return {(a, b): size for g in groups for a, b in zip(g, [*g[1:], g[0]], strict=True)}
