"""The screen that `models` prints."""

from collections.abc import Iterable

from placer.report.screens.terminal import Screen
from placer.workload.model.shape import Model


def print_models(screen: Screen, models: Iterable[Model]) -> None:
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
    screen.table(titles, rows, gap=False)
