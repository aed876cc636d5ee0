"""A mistake gets one line on standard error that names it, and exit code 2."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("few_samples")

JOB = "--model llama-8b --gpus 16"
LONG = "x" * 5000


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("plan", "Give one workload"),
        ("plan --model llama-8b", "--gpus"),
        ("plan --model lama-70b --gpus 8", "did you mean llama-70b?"),
        ("plan --model . --gpus 8", "config.json"),
        ("plan --model junk --gpus 8", "junk is not a text file"),
        ("plan --model empty --gpus 8", "empty is empty"),
        (f"plan --model {LONG} --gpus 8", "neither a file nor in the catalogue"),
        ("plan --model llama-8b --gpus 0", "--gpus is 0"),
        ("plan --model llama-8b --gpus 99999999999999999999", "1,048,576"),
        (f"plan {JOB} --tp 0", "--tp is '0'"),
        (f"plan {JOB} --tp 8 --pp 4 --dp 3", "tp 8 x pp 4 x dp 3 is 96, but the job has 16"),
        (f"plan {JOB} --ep 2", "no experts"),
        (f"plan {JOB} --zero 4", "--zero is '4'"),
        (f"plan {JOB} --recompute some", "--recompute is 'some'"),
        (f"plan {JOB} --order tp-xx", "--order 'tp-xx'"),
        (f"plan {JOB} --stage-layers 1,x", "--stage-layers is 'x'"),
        (f"plan {JOB} --tp 1 --pp 1 --global-batch 7", "global batch of 7"),
        (f"plan {JOB} --gpu v100", "no GPU 'v100'"),
        (f"plan {JOB} --nic-gbps nan", "--nic-gbps is 'nan'"),
        (f"plan {JOB} --rails 3", "3 rails do not divide the 8 NICs"),
        (f"plan {JOB} --oversubscription 1:7", "--oversubscription is '1:7'"),
        (f"plan {JOB} --hosts-per-domain 64", "--hosts-per-domain"),
        (f"plan {JOB} --routing fast", "--routing is 'fast'"),
        (f"plan {JOB} --fabric fattree", "did you mean fat-tree?"),
        (f"plan {JOB} --fabric .", "Cannot read ."),
        (f"plan {JOB} --available empty", "empty is empty"),
        (f"plan {JOB} --available gone.txt", "Cannot read gone.txt"),
        (f"plan {JOB} --available gpu[0-99999999999]", "--available: "),
        (f"plan {JOB} --available {LONG}", "longer than 253"),
        (f"plan {JOB} --exclude gpu[3-1]", "--exclude: "),
        (f"plan {JOB} --out empty", "empty is a file"),
        ("plan --traffic gone.csv", "Cannot read gone.csv"),
        ("plan --traffic empty", "empty is empty"),
        ("plan --traffic empty --tp 2", "--tp describes a model"),
        (f"traffic {JOB} --out t.xlsx", "must end in .csv or .parquet"),
        (f"traffic {JOB} --out empty/t.csv", "empty is a file"),
        (f"traffic {JOB} --ranks-per-host 0", "--ranks-per-host is '0'"),
        (f"evaluate {JOB} --ranks gone", "Cannot read gone"),
        (f"evaluate {JOB} --ranks empty", "empty lists no hosts"),
        (f"evaluate {JOB} --ranks junk", "junk is not a text file"),
        ("fabric show empty", "empty is empty"),
        ("fabric show fat-tree --gpus -1", "--gpus is -1"),
        ("fabric show fat-tree --hosts 1000000", "lower --hosts"),
    ],
    ids=lambda value: value[:60],
)
def test_one_sentence_and_nothing_written(placer_cli, command, words):
    Path("empty").touch()
    Path("junk").write_bytes(bytes(range(256)))
    run = placer_cli(command, "--json")
    errors = [line for line in run.err.splitlines() if line.startswith("Error: ")]
    assert (run.code, run.out, errors) == (2, "", run.err.splitlines()[-1:])
    assert words in errors[0]
    assert len(errors[0]) < 300
    assert sorted(path.name for path in Path().iterdir()) == ["empty", "junk"]
