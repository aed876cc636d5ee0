import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import placer
from placer.solve.repair.spares import spares_by_bin


def one_at_a_time(saved, harm, free, count):
    taken, best, bins = [0] * len(free), [0] * len(saved), range(len(free))

    def gain(at):
        return sum(max(row[at] - had, 0) for row, had in zip(saved, best, strict=True))

    for _ in range(count):
        left = [at for at in bins if taken[at] < free[at]]
        if not any(map(gain, left)):
            best = [0] * len(saved)
        at = min(left, key=lambda at: (-gain(at), 0 if taken[at] else harm[at]))
        taken[at] += 1
        best = [max(row[at], had) for row, had in zip(saved, best, strict=True)]
    return taken


@given(st.data(), st.integers(1, 4), st.integers(1, 6))
def test_rounds_choose_what_one_spare_at_a_time_would(data, slots, bins):
    saved = data.draw(arrays(float, (slots, bins), elements=st.integers(0, 3)))
    harm = data.draw(arrays(float, bins, elements=st.integers(0, 1)))
    free = data.draw(arrays(np.int64, bins, elements=st.integers(1, 9)))
    count = data.draw(st.integers(1, free.sum()))
    taken = spares_by_bin(saved, harm, free, count)
    assert taken.tolist() == one_at_a_time(saved, harm, free, count)


def test_the_work_grows_with_leaf_groups_and_not_with_spares():
    workload, lines = placer.load_workload("llama-8b", 64), []
    plan = placer.plan(workload, "rail-optimized", spares=1000, progress=lines.append)
    assert len(set(plan.spares) - set(plan.placement.hosts)) == 1000
    # 1,008 hosts are 32 leaf groups. One round opens a group, and one more empties it.
    assert 0 < sum(line.startswith("Choosing spares") for line in lines) <= 2 * 32
