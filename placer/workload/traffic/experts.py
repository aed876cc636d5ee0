"""What a mixture-of-experts layer sends. docs/concepts/workloads.md gives the formulas."""

from collections.abc import Iterator

from placer.workload.model.layers.layer import VALUE_BYTES, Batching
from placer.workload.traffic.collectives import Call, RankGroup


def expert_calls(batching: Batching, layers: int, hidden: int, top_k: int) -> Iterator[Call]:
    """Yield the calls that take each token to its `top_k` experts and back, in so many layers."""
    degrees, passes = batching.parallelism, batching.passes * layers
    size = batching.tokens / degrees.tp * top_k * hidden * VALUE_BYTES
    yield Call("all_to_all", RankGroup("ep", degrees.ep), size, 2 * passes, "ep")
    group = RankGroup("expert-tp", degrees.etp)
    yield Call("all_gather", group, size * degrees.etp, passes, "tp")
    yield Call("reduce_scatter", group, size * degrees.etp, passes, "tp")
