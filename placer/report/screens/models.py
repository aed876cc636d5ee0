"""The screen that `models` prints."""

from collections.abc import Iterable

from rich.console import Console

from placer.report.screens.terminal import print_table
from placer.workload.model.shape import Model


def print_models(console: Console, models: Iterable[Model]) -> None:
    rows = [
        [
            model.name,
            f"{model.parameters:,}",
            f"{model.active_parameters / 1e9:.1f}B",
            str(model.layers),
            f"{model.hidden:,}",
            f"{model.experts.top_k} of {model.experts.count}" if model.experts else "-",
            f"{model.seq_len:,}",
        ]
        for model in models
    ]
    titles = ["model", "parameters", "active", "layers", "hidden", "experts", "tokens"]
    print_table(console, titles, rows)
