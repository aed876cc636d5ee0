from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from placer.tracing.inference.steps import repeating_part
from placer.tracing.records import RecordedCall

MB = 10**6
TP, NORM = RecordedCall("all_reduce", MB, "tp"), RecordedCall("all_reduce", 4, "world")
GATHER, SCATTER = (
    RecordedCall("all_gather", 2 * MB, "dp"),
    RecordedCall("reduce_scatter", 16 * MB, "dp"),
)
SEND = RecordedCall("send", MB, "pp", 1)
FSDP = [GATHER, TP] * 8 + [GATHER, TP, SCATTER] * 8
MEGATRON = [GATHER] * 3 + [TP, TP, SEND] * 20 + [SCATTER] * 3 + [NORM]


def one_step(calls):
    times, where, _ = repeating_part(calls)
    return {call: n / times for call, n in Counter(calls[where.start : where.stop]).items()}


@given(
    st.lists(st.integers(1, 3), max_size=12),
    st.integers(2, 9),
    st.integers(0, 2),
    st.integers(0, 12),
)
def test_a_ring_buffer_gives_its_whole_steps(layers, steps, start_up, cut):
    step = [RecordedCall("all_gather", MB * n, "tp") for n in [*layers, 1]] + [
        RecordedCall("all_reduce", MB, "dp")
    ]
    calls = [RecordedCall("broadcast", 5, "dp")] * start_up + step * steps + step[: cut % len(step)]
    times, where, _ = repeating_part(calls)
    assert times >= steps - 1
    assert Counter(calls[where.start : where.stop]) == Counter(step * times)


@pytest.mark.parametrize("step", [FSDP, [*FSDP, NORM], [*FSDP * 4, NORM], MEGATRON, [TP] * 9])
def test_layers_and_micro_batches_of_one_step_are_no_steps(step):
    assert repeating_part(step) is None


@pytest.mark.parametrize(
    "step", [[*FSDP * 4, NORM], MEGATRON, [SCATTER] * 4 + [NORM], [SEND] * 5 + [SCATTER]]
)
@pytest.mark.parametrize("cut", [0, 3])
def test_whole_steps_are_found(step, cut):
    assert one_step((step * 4)[cut:] + step[:cut]) == Counter(step)


def test_two_bursts_of_gradients_bound_a_step():
    assert one_step((MEGATRON * 3)[60:-60]) == Counter(MEGATRON)


@pytest.mark.parametrize("step", [MEGATRON, [*FSDP * 2, NORM]])
def test_a_loss_that_is_logged_now_and_then_makes_no_longer_step(step):
    logged = RecordedCall("all_reduce", 4, "dp")
    assert one_step((step * 10 + [logged]) * 3)[SCATTER] == step.count(SCATTER)


def test_fsdp_with_no_small_all_reduce_is_doubtful():
    assert repeating_part(FSDP * 5).may_be_micro_batches
