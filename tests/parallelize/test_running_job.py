import functools
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import settings as effort
from hypothesis import strategies as st

import placer
from placer.errors import InputError
from placer.parallelize.running_job import workload_of_command
from tests.workload.readers.configs.samples import ARGUMENTS, SAMPLES, settings

fabric = functools.cache(placer.load_fabric)


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    monkeypatch.setattr("placer.workload.readers.hub.download_config", pytest.fail)
    for name, (text, _, _) in SAMPLES.items():
        Path(name).write_text(text)
    return lambda line, **flags: workload_of_command(line.split(), 32, fabric(), flags)


@pytest.mark.parametrize(
    ("line", "name", "assumed"),
    [
        (f"python -u pretrain_gpt.py {ARGUMENTS}", "megatron.args", ()),
        ("srun --mpi=pmix bash megatron.sbatch", "megatron.sbatch", ()),
        ("-m torchtitan.train --job.config_file titan.toml", "titan.toml", ()),
        ("./verl.sh", "verl.sh", ()),
        ("a.py --deepspeed deepspeed.json", "deepspeed.json", ("the model", "the sequence length")),
        (
            "accelerate launch --config_file accelerate.yaml a.py --model_name_or_path llama-8b "
            "--per_device_train_batch_size 2 --max_seq_length 512",
            "accelerate.yaml",
            (),
        ),
    ],
)
def test_a_command_leads_to_its_files(read, line, name, assumed):
    found = read(line)
    assert settings(found.workload).items() >= SAMPLES[name][2].items()
    assert found.assumed == assumed


def test_a_script_gets_its_arguments_and_the_environment(read, monkeypatch):
    Path("run.sh").write_text('python pretrain_gpt.py --tensor-model-parallel-size $TP $MORE "$@"')
    monkeypatch.setenv("TP", "4")
    found = read("bash run.sh --pipeline-model-parallel-size 2").workload.parallelism
    assert (found.tp, found.pp, found.dp) == (4, 2, 4)


def test_the_command_line_overrides_its_file_and_flags_override_both(read):
    line = "-m torchtitan.train --job.config_file titan.toml --parallelism.tensor-parallel-degree 4"
    assert read(line).workload.parallelism.tp == 4
    found = read(line, tp=1, model="llama-70b", pp=None, config=None).workload
    assert (found.name, found.parallelism.tp, found.parallelism.pp) == ("llama-70b", 1, 2)
    assert read("train.py", config=["megatron.log"]).workload.parallelism.pp == 4


@pytest.mark.parametrize(
    "line",
    [
        "",
        "python train.py --lr 1",
        "train.py --deepspeed gone.json",
        "train.py --model_name_or_path some/model",
        "-m torchtitan.train --module llama3 --config llama3_70b",
    ],
)
def test_without_degrees_the_job_is_data_parallel(read, line):
    found = read(line)
    assert found.workload.parallelism.dp == 32
    assert "the degrees" in found.assumed


def test_a_degree_that_cannot_be_known_is_not_assumed(read):
    Path("run.sh").write_text("python x.py --pipeline-model-parallel-size $(cat pp)")
    with pytest.raises(InputError, match="give --pp"):
        read("bash run.sh")


def test_a_job_too_large_for_memory_is_planned(read):
    workload = read("train.py", model="llama-405b").workload
    assert placer.plan(workload, samples=4).placement.ranks == 32


@effort(max_examples=60)
@given(*[st.sampled_from([1, 2, 3, 5, 8, 12])] * 5)
def test_the_stand_in_suits_any_degrees(tp, pp, cp, ep, vpp):
    sizes = {"tensor-model": tp, "pipeline-model": pp, "context": cp, "expert-model": ep}
    words = [f"--{name}-parallel-size={size}" for name, size in sizes.items()]
    words.append(f"--num-virtual-stages-per-pipeline-rank={vpp}")
    workload, assumed = workload_of_command(words, tp * pp * cp * ep, fabric())
    found = workload.parallelism
    assert (found.tp, found.pp, found.cp, found.ep, found.dp) == (tp, pp, cp, ep, ep)
    assert (found.vpp, assumed[0]) == (vpp if pp > 1 else 1, "the model")
