import pytest

from placer.workload import job as job_module
from placer.workload.model import compute, shape
from placer.workload.model.layers.layer import Layer, Matmul, Weights
from placer.workload.model.memory import activation_bytes
from placer.workload.traffic.collectives import Call, RankGroup
from tests.workload import jobs
from tests.workload.model.test_compute import work


class Recurrent(Layer):
    """A 16 x 16 matrix, and a state of 5 bytes that goes to the next context-parallel rank."""

    weights = Weights(16 * 16)
    saved_width = 7

    def matmuls(self, batching):
        return [Matmul(batching.tokens, 16, 16 / batching.parallelism.tp)]

    def calls(self, batching, count):
        group = RankGroup("cp", batching.parallelism.cp)
        return [Call("shift", group, 5, count * batching.passes, "cp")]


def test_a_new_type_of_layer_is_one_class(monkeypatch):
    runs = (((Recurrent(),), 8),)
    for module in (shape, job_module, compute):
        monkeypatch.setattr(module, "model_blocks", lambda _: runs)
    model = jobs.model(name="recurrent")  # a name of its own, since stages are cached by model
    assert model.parameters == 8 * 16 * 16 + 2 * jobs.EMBEDDING + 16

    found = work(shape=model)
    assert found.matmul == pytest.approx(6 * 32 * (8 * 16 * 16 + jobs.EMBEDDING))
    assert found.attention == 0

    # Each of two micro batches leaves 7 values a token, and two inputs, in four layers.
    run = jobs.job(model, pp=2, micro_batches=2)
    assert activation_bytes(run, run.stages[0], 0) == 2 * 2 * 4 * 32 * (7 + 2 * 16)
    assert jobs.sent(jobs.job(model, cp=2), "cp") == jobs.cycles(8 * 2 * 5, [0, 1])
