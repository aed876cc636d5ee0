from benchmarks.replays import PROGRAMS, beside_table, policy_table, varied
from benchmarks.results import Key
from placer.replay.histories.history import History, Submission


def test_copies_follow_each_other_and_a_seed_only_moves_the_start():
    jobs = tuple(Submission(str(at), submit, 5, at + 1) for at, submit in enumerate((0, 30, 99)))
    history = History("h", jobs, 3, {})
    assert [job.submit for job in varied(history, 2, 0).jobs] == [0, 30, 99, 100, 130, 199]
    moved = {job.gpus: job.submit for job in varied(history, 1, 1).jobs}
    assert moved[1] > 0
    assert [(moved[gpus] - moved[1]) % 100 for gpus in (2, 3)] == [30, 99]


def test_completion_is_set_against_placer_seed_by_seed():
    shares = ("utilisation", "fragmentation", "placement_slowdown", "contention_slowdown")
    rest = dict.fromkeys((*shares, "cross_spine_bytes", "gpu_queue_seconds"), 0)
    rest["queue_seconds"] = {"mean": 0}
    seconds = {(0, "placer"): 3600, (1, "placer"): 7200, (0, "other"): 3960, (1, "other"): 6840}
    rows = {
        Key("replay", "case", *key): rest | {"completion_seconds": {"mean": mean}}
        for key, mean in seconds.items()
    }
    assert "| placer | 1.50 h |" in policy_table(rows)
    assert "| other | +2.5% (-5.0% to +10.0%) |" in policy_table(rows)


def test_cpu_time_is_set_against_the_other_program_on_the_same_history():
    totals = ("peak_mb", "completed", "held_gpu_hours", "utilisation", "cross_spine_bytes")
    rest = dict.fromkeys(totals, 0) | {"completion_seconds": {"mean": 0}}
    rows = {
        Key("replay beside", case, 0, program): rest | {"cpu": cpu}
        for case, seconds in {"one": (10, 4, 3), "ten": (200, 50, 70)}.items()
        for program, cpu in zip(PROGRAMS, seconds, strict=True)
    }
    assert "| one | this | 3.0 | 0.30 |" in beside_table(rows)
    assert "| ten | this | 70.0 | 0.35 |" in beside_table(rows)
