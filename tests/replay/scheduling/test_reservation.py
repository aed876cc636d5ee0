"""When a waiting job can start, against trying every time in turn."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from placer.replay.policies.policy import count_by_host
from placer.replay.scheduling.reservation import Reservation

HOSTS, PER_HOST = 6, 3


@given(st.integers(0, 2**32), st.sampled_from([1, 2, 3, 5, 6, 9]), st.integers(1, 2))
def test_hosts_are_needed_at_the_first_end_by_which_the_job_fits(seed, gpus, islands):
    random, shape = np.random.default_rng(seed), (HOSTS, PER_HOST)
    working, ends = random.random(shape) < 0.9, random.integers(1, 9, shape).astype(float)
    free = working & (random.random(shape) < 0.4)

    def fits(offered):
        able = offered.sum(axis=1) >= min(gpus, PER_HOST)
        return able.reshape(islands, -1).sum(axis=1).max() * PER_HOST >= gpus

    def drained(time):
        return free | (working & (ends <= time))

    times = [-math.inf, *sorted(ends[working & ~free])]
    first = next((time for time in times if fits(drained(time))), times[-1])
    others = Reservation(gpus, fits, free, working, ends).others
    assert fits(drained(first) & ~others) == fits(working)
    kept = Reservation(gpus, fits, free, working, ends)
    free[:] = False  # jobs that start later in the same pass change nothing
    assert kept.needed_at == first
    assert np.array_equal(kept.others, others)


@pytest.mark.parametrize("size", [1, 2, 3, 4, 8, 16])
@pytest.mark.parametrize("order", "CF")
def test_gpus_are_counted_on_hosts_of_any_size(size, order):
    gpus = np.asarray(np.random.default_rng(size).random((9, size)) < 0.5, order=order)
    assert count_by_host(gpus).tolist() == [sum(row) for row in gpus.tolist()]
