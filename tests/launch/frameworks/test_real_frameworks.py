"""What the scripts and `search` hand over, given to the frameworks' own parsers and checks.

It uses whichever release is installed, or first on PYTHONPATH. Every plan takes over a minute, so
only a few are run unless PLACER_EVERY_PLAN is set.
"""

import functools
import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import placer
from placer.launch.frameworks.registry import cannot_start, complete_flags
from placer.parallelize.running_job import workload_of_command
from tests.launch.frameworks.wrapped import wrapper

# The README's two jobs, and then every kind of model at its default settings.
DEFAULTS = [
    ("qwen3-235b-a22b", 512, {"fabric": "gb200-nvl72"}),
    ("llama-70b", 3072, {}),
    *(
        (model, gpus, {})
        for model, sizes in {
            "llama-8b": (16, 64),
            "llama-70b": (64, 256, 1024),
            "llama-405b": (1024, 3072),
            "gpt3-175b": (1024,),
            "mixtral-8x7b": (128,),
            "mixtral-8x22b": (256,),
            "qwen3-235b-a22b": (512,),
            "deepseek-v3": (256, 512, 2048),
        }.items()
        for gpus in sizes
    ),
]
GIVEN = [
    ("llama-8b", 16, {"tp": 2}),
    ("llama-8b", 16, {"tp": 2, "gpu": "a100"}),
    ("llama-8b", 16, {"tp": 2, "zero": 3}),
    ("llama-8b", 64, {"zero": "fsdp", "shard_group": 8}),
    ("llama-70b", 192, {"tp": 8, "pp": 3, "vpp": 3}),
    ("llama-70b", 128, {"tp": 8, "pp": 4, "vpp": 5, "global_batch": 124}),
    ("llama-70b", 256, {"tp": 8, "pp": 4, "vpp": 2}),
    ("llama-70b", 128, {"tp": 8, "pp": 4, "order": "tp-pp-dp", "precision": "fp8"}),
    ("llama-405b", 512, {"zero": 3}),
    ("deepseek-v3", 512, {"tp": 1, "pp": 16, "ep": 8, "etp": 1, "vpp": 1, "recompute": "full"}),
    ("deepseek-v3", 512, {"tp": 4, "pp": 4, "ep": 64, "etp": 1, "vpp": 8}),
]
DEEPSEEK = ("deepseek-v3", 256, {})
FEW = [GIVEN[0], GIVEN[2], GIVEN[4], GIVEN[5], DEEPSEEK]
PLANS = [*DEFAULTS, *GIVEN] if os.environ.get("PLACER_EVERY_PLAN") else FEW
DEEPSEEK_FLAGS = {
    "--mtp-num-layers 1": None,
    "--moe-shared-expert-overlap --moe-token-dispatcher-type alltoall": "alltoall",
    "--moe-token-dispatcher-type flex --moe-enable-deepep": "flex",
    "--moe-token-dispatcher-type flex --moe-flex-dispatcher-backend deepep": "flex",
}
STOCK_CONFIGS = {
    "llama-8b": "llama3 llama3_8b",
    "llama-70b": "llama3 llama3_70b",
    "llama-405b": "llama3 llama3_70b",  # its own needs torchao
    "deepseek-v3": "deepseek_v3 deepseek_v3_671b",
    "qwen3-235b-a22b": "qwen3 qwen3_30b_a3b",
}


@functools.cache
def plans():
    found = []
    for model, gpus, settings in PLANS:
        settings = dict(settings)
        cluster = settings.pop("fabric", None)
        fabric = placer.load_fabric(cluster, gpus=gpus, gpu=settings.pop("gpu", None))
        found.append((placer.load_workload(model, gpus, fabric=fabric, **settings).job, fabric))
    return found


def installed(needs, package):
    spec = importlib.util.find_spec(package)
    needs(spec, package)
    return Path(next(iter(spec.submodule_search_locations)))


def parse(framework, cases):
    """`cases` are a job, its fabric, words and variables. Each must give the job's degrees."""
    launches = [
        {
            "words": list(words),
            "variables": {"WORLD_SIZE": str(job.parallelism.world), **variables},
            "generation": fabric.gpu.generation,
            "layers": job.model.layers,
        }
        for job, fabric, words, variables in cases
    ]
    run = subprocess.run(
        [sys.executable, "-m", "tests.launch.frameworks.parsers", framework],
        input=json.dumps(launches),
        cwd=Path(__file__).parents[3],
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr[-3000:]
    return json.loads(run.stdout)


def assert_read_back(words, job, fabric, found):
    """placer's reader must make of a command what the framework's own parser does."""
    world = job.parallelism.world
    ours = workload_of_command(words, world, fabric, {"model": job.model}).workload.job
    read = vars(ours.parallelism) | {
        "micro_batches": ours.micro_batches,
        "chunk_layers": list(ours.chunk_layers),
        "pipeline": ours.parallelism.groups("pp")[0].tolist(),
    }
    shared = read.keys() & found.keys()
    assert {x: read[x] for x in shared} == {x: found[x] for x in shared}, words


def assert_as_planned(cases, outcomes):
    errors = [
        (case[2], x["error"]) for case, x in zip(cases, outcomes, strict=True) if "error" in x
    ]
    assert not errors
    for (job, fabric, words, _), found in zip(cases, outcomes, strict=True):
        assert_read_back(words, job, fabric, found)
        axes = found.keys() & {"tp", "pp", "cp", "dp", "ep", "vpp"}
        assert {x: found[x] for x in axes} == {x: getattr(job.parallelism, x) for x in axes}, words
        if job.parallelism.pp > 1:
            assert found["micro_batches"] == job.micro_batches, words


def model_flags(job):
    """What a user's own command holds: the model and its batch."""
    model = job.model
    words = f"""--num-layers {model.layers} --hidden-size {model.hidden}
        --num-attention-heads {model.heads} --kv-channels {model.head_dim}
        --ffn-hidden-size {model.ffn or model.experts.ffn} --seq-length {job.seq_len}
        --max-position-embeddings {job.seq_len} --global-batch-size {job.global_batch} --bf16"""
    if model.mlp == "swiglu":
        words += " --swiglu --disable-bias-linear --position-embedding-type rope"
        words += " --normalization RMSNorm --untie-embeddings-and-output-weights --no-rope-fusion"
    if model.mla:
        words += " --multi-latent-attention"
    elif model.kv_heads < model.heads:
        words += f" --group-query-attention --num-query-groups {model.kv_heads}"
    if experts := model.experts:
        words += f" --num-experts {experts.count} --moe-router-topk {experts.top_k}"
        words += f" --moe-ffn-hidden-size {experts.ffn}"
        if experts.shared_ffn:
            words += f" --moe-shared-expert-intermediate-size {experts.shared_ffn}"
    return words.split()


def test_megatron_accepts_every_launch(tmp_path, needs):
    installed(needs, "megatron")
    cases = []
    for job, fabric in plans():
        launched = wrapper(tmp_path, "megatron", job, fabric)(model_flags(job))
        assert launched.status == 0, launched.said
        complete = complete_flags(job, fabric)["megatron"]
        cases.append((job, fabric, launched.words, launched.variables))
        cases.append((job, fabric, [*model_flags(job), *complete.words], complete.variables))
    job, fabric = plans()[PLANS.index(DEEPSEEK)]
    for own in DEEPSEEK_FLAGS:
        launched = wrapper(tmp_path, "megatron", job, fabric)([*model_flags(job), *own.split()])
        cases.append((job, fabric, launched.words, launched.variables))
    # The check can fail: this launch with TP lacks its variable.
    with_tp = cases[2 * PLANS.index(GIVEN[0])]
    *outcomes, broken = parse("megatron", [*cases, (*with_tp[:3], {})])
    assert "CUDA_DEVICE_MAX_CONNECTIONS" in broken["error"]
    assert_as_planned(cases, outcomes)
    print(len(cases), "launches")
    for found, dispatcher in zip(outcomes[-4:], DEEPSEEK_FLAGS.values(), strict=True):
        assert dispatcher in (None, found["dispatcher"])
    for (job, *_), found in zip(cases, outcomes, strict=True):
        assert found["pipeline"] == job.parallelism.groups("pp")[0].tolist()
        if found["vpp"] > 1:
            # The rule of Megatron's interleaved schedule, which itself needs a GPU.
            assert found["pp"] <= found["round"] <= found["micro_batches"]
            assert not 0 < found["micro_batches"] % found["round"] < found["pp"]


def test_torchtitan_accepts_every_launch(tmp_path, needs):
    source = installed(needs, "torchtitan")
    if (source / "config/loader.py").exists():
        launch = wrapper(tmp_path, "torchtitan", *plans()[1])
        assert "only in a recipe" in launch("--module m --config c", TORCHTITAN=source).said
        pytest.skip("this torchtitan takes no flags for parallelism")
    is_old = (source / "config/job_config.py").exists()
    counts_tokens = (
        not is_old and "num_pp_microbatches" in (source / "config/configs.py").read_text()
    )
    (tmp_path / "job.toml").write_text('[model]\nname = "llama3"\n')
    cases = []
    for job, fabric in plans():
        if "torchtitan" in cannot_start(job):
            continue
        like = "deepseek-v3" if job.model.experts else "llama-70b"
        module, config = STOCK_CONFIGS.get(job.model.name, STOCK_CONFIGS[like]).split()
        own = ["--module", module, "--config", config]
        own = ["--job.config_file", str(tmp_path / "job.toml")] if is_old else own
        launch = wrapper(tmp_path, "torchtitan", job, fabric)
        last = "--activation_checkpoint.mode=none" if is_old else "activation-checkpoint:none"
        for words in (own, [*own, last]):
            launched = launch(words, TORCHTITAN=source)
            assert launched.status == 0, launched.said
            cases.append((job, fabric, launched.words, {}))
        if counts_tokens:
            cases.append(
                (job, fabric, [*own, *complete_flags(job, fabric)["torchtitan"].words], {})
            )
    assert len(cases) >= len(PLANS)
    print(len(cases), "launches")
    *outcomes, broken = parse("torchtitan", [*cases, (*cases[0][:3], {"WORLD_SIZE": "7"})])
    assert "error" in broken
    assert_as_planned(cases, outcomes)
    # Where the note does not say otherwise, the layers are cut as they were scored.
    for (job, fabric, *_), found in zip(cases, outcomes, strict=True):
        if (
            "chunk_layers" in found
            and "own way" not in complete_flags(job, fabric)["torchtitan"].note
        ):
            assert tuple(found["chunk_layers"]) == job.chunk_layers
