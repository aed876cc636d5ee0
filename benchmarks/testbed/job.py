"""The communication of a training step with pipeline and data parallelism, over gloo.

Run it under torchrun. It knows nothing of placer, and has no compute to hide its traffic behind.
Rank 0 prints each rank's host and each step's seconds, as JSON.
"""

import json
import socket
import sys
import time

STAGES = 4
ACTIVATION_BYTES = 6_000_000  # to the next stage, and as much back
GRADIENT_BYTES = 2_000_000  # reduced within a stage


def traffic_table(ranks: int) -> str:
    """Return what a step sends, as `--traffic` reads it. gloo reduces around a ring."""
    replicas = ranks // STAGES
    around_ring = 2 * GRADIENT_BYTES * (replicas - 1) // replicas
    rows = ["src,dst,bytes,kind,phase"]
    for rank in range(ranks):
        stage, replica = divmod(rank, replicas)
        rows.append(f"{rank},{stage * replicas + (replica + 1) % replicas},{around_ring},dp,reduce")
        if stage:
            rows.append(f"{rank - replicas},{rank},{ACTIVATION_BYTES},pp,forward")
            rows.append(f"{rank},{rank - replicas},{ACTIVATION_BYTES},pp,backward")
    return "\n".join(rows) + "\n"


def train(steps: int) -> None:
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    replicas = ranks // STAGES

    def step(everyone: dist.ProcessGroup, stage: dist.ProcessGroup, share: float) -> float:
        sent, received = torch.zeros(2, int(ACTIVATION_BYTES * share), dtype=torch.uint8)
        gradients = torch.zeros(int(GRADIENT_BYTES * share) // 4)
        dist.barrier()
        started = time.monotonic()
        for ahead in (replicas, -replicas):
            ends = [(dist.irecv, received, rank - ahead), (dist.isend, sent, rank + ahead)]
            calls = [call(data, peer, everyone) for call, data, peer in ends if 0 <= peer < ranks]
            for call in calls:
                call.wait()
            dist.barrier()
        dist.all_reduce(gradients, group=stage)
        dist.barrier()
        return time.monotonic() - started

    seconds = []
    for _ in range(steps):
        # New groups have new ports, so each step meets another ECMP hashing.
        groups = dist.new_group(), dist.new_subgroups(replicas)[0]
        step(*groups, share=0.1)  # gets TCP past its slow start
        seconds.append(step(*groups, share=1))
    hosts = [""] * ranks
    dist.all_gather_object(hosts, socket.gethostname())
    if rank == 0:
        print(json.dumps({"hosts": hosts, "seconds": seconds}), flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    train(int(sys.argv[1]))
