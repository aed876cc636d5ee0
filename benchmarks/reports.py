"""How large reports are, and how long they take to write and to draw. Needs Chromium.

The peer is Plotly, if it is installed, drawing only the largest plan's two maps.
"""

import argparse
import importlib.util
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from playwright.sync_api import Browser

import placer
from benchmarks.browser import PAINTED, find_browser, launch_browser
from benchmarks.contenders import PLACER
from benchmarks.measuring import measure
from benchmarks.problems import Problem

_REPEATS = 5


def plans(folder: Path) -> dict[str, list[object]]:
    """The flags of each plan."""
    busy = Problem("time", "405b-98k-busy", 1, "time").prepare(folder, None)
    return {
        "Llama 3 70B on 3,072 GPUs": ["--model", "llama-70b", "--gpus", 3072],
        "Llama 3 405B on 98,304 GPUs": ["--model", "llama-405b", "--gpus", 98304, "--pp", 16],
        "405b-98k-busy": [word for flag, value in busy.items() for word in (f"--{flag}", value)],
    }


def draw_seconds(browser: Browser, page_file: Path, last_drawn: str) -> float:
    """The median from opening a file in a new tab to having a screenshot of it."""
    times = []
    for _ in range(_REPEATS):
        with browser.new_context(viewport={"width": 1280, "height": 1000}) as context:
            page = context.new_page()
            started = time.perf_counter()
            page.goto(page_file.as_uri())
            page.locator(last_drawn).last.wait_for()
            page.evaluate(PAINTED)
            page.screenshot()
            times.append(time.perf_counter() - started)
    return statistics.median(times)


def write_plotly(plan: placer.Plan, out: Path) -> None:
    from plotly import graph_objects, subplots

    figure, fabric = subplots.make_subplots(cols=2), plan.placement.fabric
    width = int(np.bincount(fabric.host_groups[0]).max()) * 4
    for column, placement in enumerate([plan.placement, *plan.baseline_placements.values()], 1):
        first_rank = np.full(len(fabric.hosts), np.nan)
        first_rank[placement.host[::-1]] = np.arange(placement.ranks)[::-1]
        grids = {"z": first_rank.reshape(-1, width), "text": np.reshape(fabric.hosts, (-1, width))}
        figure.add_trace(graph_objects.Heatmap(**grids), row=1, col=column)
    figure.write_html(out)


def save_picture(browser: Browser, page_file: Path, out: Path) -> None:
    """The top of a report, down to its maps."""
    with browser.new_context(viewport={"width": 1100, "height": 1200}) as context:
        page = context.new_page()
        page.goto(page_file.as_uri())
        box = page.locator(".map").first.bounding_box()
        height = box["y"] + box["height"] - 40
        page.screenshot(path=out, clip={"x": 0, "y": 44, "width": 1100, "height": height})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--picture", type=Path, help="only save the README's picture here")
    picture = parser.parse_args().picture
    if not find_browser("chromium"):
        sys.exit("This needs chromium on PATH.")
    if picture:
        with tempfile.TemporaryDirectory() as scratch, launch_browser("chromium") as browser:
            plan = placer.plan(placer.load_workload("qwen3-235b-a22b", 512), "gb200-nvl72")
            save_picture(browser, placer.write_report(plan, Path(scratch, "top.html")), picture)
        return 0
    print(
        "| Report | MB | Seconds to write | Peak MB | Seconds to draw |\n|---|---:|---:|---:|---:|"
    )
    with tempfile.TemporaryDirectory() as scratch, launch_browser("chromium") as browser:
        saved, page = Path(scratch, "plan"), Path(scratch, "report.html")

        def row(name: str, written: str, last_drawn: str) -> None:
            drawn = draw_seconds(browser, page, last_drawn)
            print(f"| {name} | {page.stat().st_size / 1e6:.2f} | {written} | {drawn:.2f} |")

        for name, flags in plans(Path(scratch)).items():
            measure([*PLACER, "plan", *flags, "--out", saved])
            run = measure([*PLACER, "report", saved, "--out", page])
            row(name, f"{run.seconds:.1f} | {run.peak_mb:.0f}", "footer")
        if importlib.util.find_spec("plotly"):
            write_plotly(placer.load_plan(saved), page)
            row("Plotly: that plan's two maps alone", "|", ".hm image")
    return 0


if __name__ == "__main__":
    sys.exit(main())
