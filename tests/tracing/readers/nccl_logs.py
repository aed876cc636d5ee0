"""Writes NCCL debug logs, line for line in the formats of NCCL's source."""

import random

FLOAT, BFLOAT16 = 7, 9


class Job:
    """A job's processes, one per GPU, which print into `lines` as (rank, text)."""

    def __init__(self, world, per_host=4, first_pid=100, first_id=0xA0, prefix=""):
        self.world, self.per_host, self.prefix = world, per_host, prefix
        self.first_pid, self.next_id = first_pid, first_id
        self.lines = []
        self.made = [0] * world

    def say(self, rank, message):
        host, device = divmod(rank, self.per_host)
        # As in containers, every host has the same process ids.
        pid = self.first_pid + device
        prefix = self.prefix.format(rank=rank, host=host, device=device)
        self.lines.append((rank, f"{prefix}node{host}:{pid}:{pid} [{device}] NCCL INFO {message}"))

    def communicator(self, members, *, identity=None, setup=lambda index: ()):
        """Gives each member's address for it. `identity(rank)` replaces the commId."""
        self.next_id += 1
        addresses = {}
        for index, rank in enumerate(members):
            self.made[rank] += 1
            addresses[rank] = f"0x55{self.made[rank]:04x}0"
            device = rank % self.per_host
            line = (
                f"comm {addresses[rank]} rank {index} nranks {len(members)} cudaDev {device} "
                f"nvmlDev {device} busId 1b000"
                + (identity(rank) if identity else f" commId {self.next_id:#x}")
            )
            self.say(rank, f"[Rank {index}] ncclCommInitRankConfig {line} - Init START")
            for message in setup(index):
                self.say(rank, message)
            self.say(rank, f"ncclCommInitRankConfig {line} - Init COMPLETE")
        return addresses

    def split(self, parent, members, color, count=""):
        return self.communicator(
            members, identity=lambda rank: f" parent {parent[rank]}{count} color {color} key 0"
        )

    def call(self, addresses, name, count, datatype=FLOAT, root=0, only=None):
        for rank in addresses if only is None else [only]:
            self.say(
                rank,
                f"{name}: opCount 1f sendbuff 0x7f00 recvbuff (nil) count {count} datatype "
                f"{datatype} op 0 root {root} comm {addresses[rank]} [nranks={len(addresses)}] "
                "stream 0x5600",
            )

    def text(self, ranks=None):
        return "".join(f"{line}\n" for rank, line in self.lines if ranks is None or rank in ranks)


def training(with_world=True, **options):
    """TP 2, DP 2, PP 2 on two hosts: one step."""
    job = Job(8, **options)
    if with_world:
        job.communicator(range(8))
    tp = [job.communicator([r, r + 1]) for r in (0, 2, 4, 6)]
    dp = [job.communicator([r, r + 2]) for r in (0, 1, 4, 5)]
    pp = [job.communicator([r, r + 4]) for r in range(4)]
    for group in tp:
        job.call(group, "AllGather", 512, BFLOAT16)
    for rank, group in enumerate(pp):
        job.call(group, "Send", 300, root=1, only=rank)
        job.call(group, "Recv", 300, root=0, only=rank + 4)
    for group in dp:
        job.call(group, "ReduceScatter", 1000)
    return job


def mutations(data, seed, count):
    """Copies with a few bytes changed, dropped or repeated, or with the end cut off."""
    rng = random.Random(seed)
    for _ in range(count):
        copy = bytearray(data)
        for _ in range(rng.choice([1, 2, 8, 30])):
            at, length = rng.randrange(len(copy) + 1), rng.choice([1, 1, 9, 200])
            piece = copy[at : at + length]
            digits = bytes(rng.choices(b"0123456789", k=length))
            copy[at : at + length] = rng.choice([rng.randbytes(length), digits, b"", piece * 2])
        yield bytes(copy[: rng.randrange(len(copy) + 1)] if rng.random() < 0.2 else copy)
