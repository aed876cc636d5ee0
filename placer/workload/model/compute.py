"""Time a GPU spends on arithmetic and on its own memory."""

from collections.abc import Iterator
from typing import NamedTuple

from placer.calibration import Calibration
from placer.gpus import Gpu
from placer.workload.job import VALUE_BYTES, Job, PipelineStage
from placer.workload.model.memory import ADAM_BYTES, LOGIT_BYTES, saved_per_gpu, selectively_dropped

# Fused attention recomputes its scores: five products backward, against two forward.
_ATTENTION_BACKWARD = 2.5
_TILE = 128 * 256  # the outputs that one multiprocessor computes at a time
_FP8_SPEEDUP = 2  # the data sheets'


class Work(NamedTuple):
    """Seconds by what they are spent on."""

    matmul: float
    attention: float
    memory: float
    recompute: float


class _Matmul(NamedTuple):
    rows: float
    inner: float
    columns: float
    times: float = 1

    def seconds(self, gpu: Gpu, flops: float) -> float:
        """The mean of the forward product and its two gradients, which swap the sizes round."""
        rows, inner, columns, times = self
        # On average half of the last wave of tiles is idle, which slows small matrices most.
        idle = gpu.multiprocessors * _TILE / 2 * (rows + inner + columns) / 3
        operands = VALUE_BYTES * (rows * inner + inner * columns + rows * columns)
        return times * max(2 * (rows * inner * columns + idle) / flops, operands / gpu.memory_rate)


def stage_work(job: Job, stage: PipelineStage, gpu: Gpu, constants: Calibration) -> Work:
    """One micro batch, forward and backward, on one GPU of a stage."""
    model, tp, best_flops = job.model, job.parallelism.tp, gpu.matmul_tflops * 1e12
    flops = best_flops * constants.matmul_share
    layer_flops = flops * (_FP8_SPEEDUP if job.precision == "fp8" and gpu.has_fp8 else 1)
    layers = sum(matmul.seconds(gpu, layer_flops) for matmul in _layer_matmuls(job, stage))
    logits = _Matmul(job.tokens, model.hidden, model.vocab / tp, stage.is_last).seconds(gpu, flops)

    # Under a causal mask a token attends to half the sequence on average.
    queries, _, _, output = model.attention_widths
    attention = stage.layers * job.tokens / tp * job.seq_len * (queries + output)
    attention /= best_flops * constants.attention_share

    per_value = constants.memory_passes * VALUE_BYTES / gpu.memory_rate
    memory = stage.dense_layers * saved_per_gpu(job, experts=False) * per_value
    memory += stage.expert_layers * saved_per_gpu(job, experts=True) * per_value
    # The loss reads and writes the logits, and every micro batch the gradients.
    once = stage.is_last * LOGIT_BYTES * job.tokens * model.vocab / tp
    once += job.grad_bytes * (job.dense_parameters(stage) + job.expert_parameters(stage))
    again = {
        "none": 0,
        "selective": attention + stage.layers * selectively_dropped(job) * per_value,
        "full": layers + attention + memory,
    }
    parts = (
        3 * (layers + logits),
        (1 + _ATTENTION_BACKWARD) * attention,
        3 * memory + 2 * once / gpu.memory_rate,
        again[job.recompute],
    )
    return Work(*(part / constants.compute_speed for part in parts))


def slowest_work(job: Job, gpu: Gpu, constants: Calibration) -> Work:
    return max((stage_work(job, stage, gpu, constants) for stage in set(job.stages)), key=sum)


def model_flops(job: Job) -> float:
    """A step's FLOPs as MFU counts them: no recomputation, and no discount for the causal mask."""
    model = job.model
    weights = model.active_parameters - model.learned_positions * model.hidden
    weights -= model.vocab * model.hidden * (not model.tied_embeddings)
    queries, _, _, output = model.attention_widths
    per_token = 6 * weights + 6 * model.layers * (queries + output) * job.seq_len
    return per_token * job.global_batch * job.seq_len


def _layer_matmuls(job: Job, stage: PipelineStage) -> Iterator[_Matmul]:
    model, degrees, tokens = job.model, job.parallelism, job.tokens
    hidden, tp, inputs = model.hidden, degrees.tp, 2 if model.mlp == "swiglu" else 1
    queries, keys, values, output = model.attention_widths

    def mlp(rows: float, width: float, times: float) -> Iterator[_Matmul]:
        yield _Matmul(rows, hidden, inputs * width, times)
        yield _Matmul(rows, width, hidden, times)

    if mla := model.mla:
        latent = mla.q_lora_rank + mla.kv_lora_rank + mla.qk_rope_head_dim
        expanded = model.heads * (mla.qk_nope_head_dim + mla.v_head_dim)
        yield _Matmul(tokens / tp, hidden, latent, stage.layers)
        yield _Matmul(tokens, mla.q_lora_rank or hidden, queries / tp, stage.layers)
        yield _Matmul(tokens, mla.kv_lora_rank, expanded / tp, stage.layers)
    else:
        yield _Matmul(tokens, hidden, (queries + keys + values) / tp, stage.layers)
    yield _Matmul(tokens, output / tp, hidden, stage.layers)
    yield from mlp(tokens, model.ffn / tp, stage.dense_layers)
    if experts := model.experts:
        rows = tokens / tp * experts.top_k * degrees.etp
        yield _Matmul(tokens / tp, hidden, experts.count, stage.expert_layers)
        # A GPU's experts run as one grouped product.
        yield from mlp(rows, experts.ffn / degrees.etp, stage.expert_layers)
        yield from mlp(
            tokens, experts.shared_ffn / tp, stage.expert_layers * bool(experts.shared_ffn)
        )


def optimizer_seconds(job: Job, gpu: Gpu) -> float:
    """Adam reads the gradient, reads and writes its state, and writes the weight."""
    degrees = job.parallelism
    updated = max(
        job.dense_parameters(stage) / job.shards(degrees.dp * degrees.cp)
        + job.expert_parameters(stage) / job.shards(degrees.expert_dp)
        for stage in set(job.stages)
    )
    return updated * (job.grad_bytes + 2 * ADAM_BYTES + VALUE_BYTES) / gpu.memory_rate
