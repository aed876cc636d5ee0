"""GPU memory a job needs, assuming Adam and fused attention."""

from placer.gpus import GB
from placer.workload.job import VALUE_BYTES, Job, PipelineStage

ADAM_BYTES = 12  # FP32 master weight and two moments
LOGIT_BYTES = 6  # the 16-bit logits and the FP32 copy that the loss makes
RUNTIME_BYTES = 2 * GB  # CUDA context and NCCL buffers


def peak_memory(job: Job) -> float:
    """Bytes on the fullest GPU."""
    return sum(memory_parts(job).values())


def memory_parts(job: Job) -> dict[str, float]:
    """The same, by what they hold."""
    # Among equal stages the earliest holds the most micro batches.
    earliest = {stage: index for index, stage in reversed(list(enumerate(job.stages)))}
    by_stage = (
        state_parts(job, stage) | {"activations": activation_bytes(job, stage, index)}
        for stage, index in earliest.items()
    )
    return max(by_stage, key=lambda parts: sum(parts.values())) | {"runtime": RUNTIME_BYTES}


def state_parts(job: Job, stage: PipelineStage) -> dict[str, float]:
    """Weights, gradients and optimizer state on one GPU of a stage."""
    degrees = job.parallelism
    parts = {"weights": 0.0, "gradients": 0.0, "optimizer": 0.0}
    for parameters, replicas in (
        (job.dense_parameters(stage), degrees.dp * degrees.cp),
        (job.expert_parameters(stage), degrees.expert_dp),
    ):
        shards = job.shards(replicas)
        parts["optimizer"] += parameters * ADAM_BYTES / shards
        parts["gradients"] += parameters * job.grad_bytes / (shards if job.shards_gradients else 1)
        parts["weights"] += parameters * VALUE_BYTES / (shards if job.zero == 3 else 1)
        if job.zero == 3 and shards > 1:
            # The running layer and the prefetched one are whole.
            parts["weights"] += 2 * VALUE_BYTES * parameters / max(stage.layers, 2)
    return parts


def activation_bytes(job: Job, stage: PipelineStage, index: int) -> float:
    """Activations that stage number `index` holds at the peak of the pipeline schedule."""
    model, tokens = job.model, job.tokens / job.parallelism.tp
    dense, expert = saved_per_gpu(job, experts=False), saved_per_gpu(job, experts=True)
    kept, working = stage.dense_layers * dense + stage.expert_layers * expert, 0.0
    if job.recompute == "selective":
        kept -= stage.layers * selectively_dropped(job)
    elif job.recompute == "full":
        kept, working = stage.layers * layer_input(job), expert if stage.expert_layers else dense
    logits = LOGIT_BYTES * tokens * model.vocab if stage.is_last else 0
    return VALUE_BYTES * (kept * _micro_batches_in_flight(job, index) + working) + logits


def saved_per_gpu(job: Job, experts: bool) -> float:
    """Values of one micro batch that one layer saves on a GPU for its backward pass."""
    widths = sum(job.model.attention_widths) + mlp_width(job, experts)
    # The inputs of both norms, of attention and of the MLP.
    return job.tokens / job.parallelism.tp * widths + 4 * layer_input(job)


def selectively_dropped(job: Job) -> float:
    """What selective recomputation makes again: the outputs of attention and of both norms."""
    return job.tokens / job.parallelism.tp * job.model.attention_widths[3] + 2 * layer_input(job)


def mlp_width(job: Job, experts: bool) -> int:
    """Values that a token leaves inside one layer's MLP or experts."""
    model = job.model
    per_unit = 3 if model.mlp == "swiglu" else 2
    if not (experts and model.experts):
        return per_unit * model.ffn
    routed = model.experts.top_k * (model.hidden + per_unit * model.experts.ffn)
    return routed + per_unit * model.experts.shared_ffn


def layer_input(job: Job) -> float:
    """Without sequence parallelism, every GPU of a TP group holds all of it."""
    return job.tokens * job.model.hidden / (job.parallelism.tp if job.sequence_parallel else 1)


def _micro_batches_in_flight(job: Job, index: int) -> float:
    pp, vpp = job.parallelism.pp, job.parallelism.vpp
    if vpp == 1:
        return min(job.micro_batches, pp - index)
    warm_up_chunks = 2 * (pp - index - 1) + (vpp - 1) * job.round_size
    return min(job.micro_batches, (warm_up_chunks + 1) / vpp)
