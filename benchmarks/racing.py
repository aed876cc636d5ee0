"""Two writers race for one plan folder and are killed at random: python -m benchmarks.racing

It uses only the public API, so it runs against any release.
"""

import argparse
import os
import random
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

import placer

SIGNALS = signal.SIGKILL, signal.SIGHUP, signal.SIGTERM, signal.SIGINT
_OWN_FILE, _PREVIOUS = "notes.txt", "previous-plan.json"
_CHANGES = ("os.rename", "os.symlink", "os.link", "os.mkdir", "os.remove", "os.rmdir")


def three_plans() -> list[placer.Plan]:
    """Of different sizes. The last has a file that the others lack."""
    fabrics = [placer.load_fabric("fat-tree", hosts=64, routing=x) for x in ("ecmp", "pinned")]
    sizes = (16, fabrics[0]), (24, fabrics[0]), (64, fabrics[1])
    return [placer.plan(placer.load_workload("llama-8b", gpus=n), site) for n, site in sizes]


def visible(folder: Path) -> dict[str, bytes]:
    """What a program that opens each name would read."""
    paths = (path for path in folder.iterdir() if not path.name.startswith("."))
    return {x.name: x.read_bytes() for x in paths if x.exists() and x.name != _PREVIOUS}


def race(plans: list[placer.Plan], folder: Path, rounds: int, seed: int) -> Counter[str]:
    """Counts of what happened. Each round starts with whatever the last one left."""
    rng, counts, wholes = random.Random(seed), Counter[str](), []
    folder.mkdir()
    (folder / _OWN_FILE).write_text("mine")
    for plan in plans:
        plan.save(folder)
        wholes.append(visible(folder))
    held, steps = len(plans) - 1, _count_steps(plans[0], folder)
    plans[held].save(folder)
    for _ in range(rounds):
        rivals = [at for at in range(len(plans)) if at != held]
        ends = _run_writers([plans[at] for at in rivals], folder, steps, rng)
        counts.update(ends)
        counts["rounds that a kill left in mid-swap"] += any(map(Path.is_symlink, folder.iterdir()))
        if (found := visible(folder)) not in wholes:
            counts["mixed"] += 1
            for name in found.keys() - {_OWN_FILE}:
                (folder / name).unlink()
            plans[held].save(folder)
            continue
        counts["old" if wholes.index(found) == held else "new"] += 1
        counts["finished, but lost"] += "finished" in ends and wholes.index(found) == held
        held = wholes.index(found)
    plans[0].save(folder)
    left = [path for path in folder.iterdir() if path.is_dir() or path.is_symlink()]
    counts["scratch left after one more save"] = len(left)
    return counts


def _count_steps(plan: placer.Plan, folder: Path) -> int:
    """How many changes to the file system one save makes."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        sys.addaudithook(lambda event, _: event in _CHANGES and os.write(writer, b"."))
        _save_and_exit(plan, folder)
    os.close(writer)
    with os.fdopen(reader, "rb") as dots:
        steps = len(dots.read())
    os.waitpid(child, 0)
    return steps


def _run_writers(
    plans: list[placer.Plan], folder: Path, steps: int, rng: random.Random
) -> list[str]:
    gate, opener = os.pipe()
    children = []
    for plan in plans:
        # Some signals come between two steps, and some by the clock, inside a later one.
        fate = rng.choice([*SIGNALS, signal.SIGKILL, None]), rng.randrange(steps)
        delay = rng.choice([0, rng.uniform(0, 0.002)])
        if not (child := os.fork()):
            os.close(opener)
            os.read(gate, 1)
            _doom(*fate, delay)
            _save_and_exit(plan, folder)
        children.append(child)
    os.close(gate)
    os.close(opener)
    ends = []
    while children:
        time.sleep(0.002)
        for child in list(children):
            ended, status = os.waitpid(child, os.WNOHANG)
            if ended:
                children.remove(child)
                code = os.waitstatus_to_exitcode(status)
                names = {0: "finished", 1: "failed", 130: "SIGINT"}
                ends.append(names.get(code) or signal.Signals(-code).name)
    return ends


def _doom(number: int | None, step: int, delay: float) -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for each in (signal.SIGHUP, signal.SIGTERM):
        signal.signal(each, signal.SIG_DFL)
    countdown = iter(range(step, -1, -1))

    def count(event: str, _: object) -> None:
        if number and event in _CHANGES and next(countdown, None) == 0:
            if delay:
                threading.Timer(delay, os.kill, (os.getpid(), number)).start()
            else:
                os.kill(os.getpid(), number)

    sys.addaudithook(count)


def _save_and_exit(plan: placer.Plan, folder: Path) -> None:
    code = 1
    try:
        try:
            plan.save(folder)
            code = 0
        except KeyboardInterrupt:
            code = 130
        finally:
            os._exit(code)
    finally:
        os._exit(130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--under", help="a folder on the file system to try")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=flags.under) as scratch:
        counts = race(three_plans(), Path(scratch) / "plan", flags.rounds, flags.seed)
    for what, count in sorted({"mixed": 0, "failed": 0, **counts}.items()):
        print(f"{count:6,}  {what}")
    sys.exit(bool(counts["mixed"] or counts["finished, but lost"]))


if __name__ == "__main__":
    main()
