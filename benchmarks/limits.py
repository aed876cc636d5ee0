"""What the largest accepted values cost. `python -m benchmarks.limits [CASE...]` prints a table."""

import sys
import tempfile
from pathlib import Path

from benchmarks.measuring import measure

_MOE = "plan --model deepseek-v3 --tp 1 --pp 16 --ep 256 --time-limit 1 --gpus"
_DENSE = "--model llama-70b --gpus 1024"
# In capitals: a table of the one row 0,1048575,100, and the folder of the `moe-20k` plan.
COMMANDS = {
    "moe-20k": f"{_MOE} 20480",
    "moe-78k": f"{_MOE} 77824",
    "samples-1k": f"plan {_DENSE} --fabric fat-tree --samples 1000",
    "samples-10k": f"plan {_DENSE} --fabric fat-tree --samples 10000",
    "spares": f"plan {_DENSE} --spares 100000",
    "estimate": "estimate --model llama-70b --gpus 1048576",
    "trace": "plan --trace sample:moe --gpus 1048576",
    "one-row": "plan --traffic ONE_ROW",
    "evaluate": "evaluate --ranks PLAN --baseline random",
    "repair": "repair PLAN --failed gpu0007",
    "report": "report PLAN",
    "compare": f"compare {_DENSE} --fabric fat-tree --fabric rail-optimized --samples 10000",
    "search": "search --model llama-70b --gpus 1048576",
}
_OUTPUTS = {"plan": "plan", "repair": "repaired", "report": "report.html"}


def _row(case: str) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        files = {"ONE_ROW": Path(scratch, "far.csv"), "PLAN": Path(scratch, "first")}
        files["ONE_ROW"].write_text("src,dst,bytes\n0,1048575,100\n")
        words, placer = COMMANDS[case].split(), [sys.executable, "-m", "placer"]
        out = ["--out", Path(scratch, _OUTPUTS[words[0]])] if words[0] in _OUTPUTS else []
        try:
            if "PLAN" in words:
                first = [*COMMANDS["moe-20k"].split(), "--spares", "1"]
                measure([*placer, *first, "--out", files["PLAN"]])
            run = measure([*placer, *(files.get(word, word) for word in words), *out])
        except RuntimeError as error:
            return f"| `{COMMANDS[case]}` | {' '.join(str(error).split())} | |"
    return f"| `{COMMANDS[case]}` | {run.cpu_seconds:.1f} | {run.peak_mb:,.0f} |"


if __name__ == "__main__":
    print("| Command | CPU seconds | Peak MB |\n|---|---:|---:|")
    for name in sys.argv[1:] or COMMANDS:
        print(_row(name), flush=True)
