"""Opens each kind of report in Chromium. Any console message or request fails the test."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import placer
from benchmarks.browser import PAINTED, chromium, find_chromium
from tests import builders

HOSTILE = "</script><img src=x onerror=alert(1)>\"'&amp;{{7*7}}<!--"
WHITE, NEARLY_BLACK = "rgb(255, 255, 255)", "rgb(20, 23, 28)"
# Okabe and Ito's blue and orange.
BLUE, ORANGE = "rgb(0, 114, 178)", "rgb(230, 159, 0)"


@pytest.fixture(scope="module")
def browser(needs):
    needs(find_chromium(), "chromium")
    with chromium() as found:
        yield found


@pytest.fixture
def open_report(browser, tmp_path):
    """open_report(path) gives the page, and leaves a screenshot beside the file."""
    complaints, contexts = [], []

    def open_page(path, **options):
        address = Path(path).resolve().as_uri()
        contexts.append(browser.new_context(viewport={"width": 1280, "height": 900}, **options))
        page = contexts[-1].new_page()
        page.set_default_timeout(20_000)
        for event in ("console", "pageerror", "dialog", "websocket"):
            page.on(event, lambda what: complaints.append(str(what)))
        page.on("request", lambda each: each.url == address or complaints.append(each.url))
        page.goto(address)
        page.screenshot(path=Path(path).with_suffix(".png"))
        return page

    open_page.complaints = complaints
    yield open_page
    for context in contexts:
        context.close()
    assert complaints == []


def style(locator, name):
    return locator.evaluate("(each, name) => getComputedStyle(each)[name]", name)


def tip_of(page, locator, **where):
    locator.hover(**where)
    assert page.locator("#tip").is_visible()
    return page.locator("#tip").text_content().splitlines()


def switch_theme(page):
    body, label = page.locator("body"), page.locator("text.axis").first
    before = style(label, "fill")
    assert style(body, "backgroundColor") == WHITE
    page.click("#theme")
    assert style(body, "backgroundColor") == NEARLY_BLACK
    assert style(label, "fill") != before


def test_the_watch_sees_errors_and_requests(open_report, tmp_path):
    (tmp_path / "bad.html").write_text('<img src="other.png"><script>nothing()</script>')
    open_report(tmp_path / "bad.html").evaluate(PAINTED)
    seen = " ".join(open_report.complaints)
    assert "other.png" in seen
    assert "nothing is not defined" in seen
    open_report.complaints.clear()


def test_a_plan(open_report, placer_cli):
    # Eight hosts in two stages of four; gpu0001 is busy.
    job = "--model llama-8b --gpus 64 --tp 8 --pp 2 --vpp 1 --fabric fat-tree --hosts 12"
    assert placer_cli(f"plan {job} --exclude gpu0001 --samples 20 --report plan.html").code == 0
    hosts = Path("placement/hosts.txt").read_text().split()
    page = open_report("plan.html")
    assert page.locator("h2").all_text_contents() == [
        "Where the ranks run",
        "Against the baselines",
        "Where a step goes",
        "ECMP slowdown against queue pairs",
        "Link load per tier",
        "Who sends to whom",
        "Assumed",
    ]
    assert "sbatch placement/job.sbatch" in page.text_content("pre")
    assert page.locator(".map").count() == 2

    def cell(host):
        return page.locator(".map").first.locator(f'[data-cell="{int(host[3:])}"]')

    # The sixth host runs replica 1 of stage 1. Its peers are its ring's neighbours and stage 0's.
    lines = tip_of(page, cell(hosts[5]))
    assert lines[0] == hosts[5]
    assert lines[2:4] == ["ranks 40\N{EN DASH}47", "pipeline stage 1; DP replica 1"]
    peers = {line.split(": ")[0]: line.split()[1] for line in lines[5:]}
    assert peers == {hosts[4]: "dp", hosts[6]: "dp", hosts[1]: "pp"}
    assert page.locator(".peer").count() == 3
    assert tip_of(page, cell("gpu0001")) == ["gpu0001", "leaf group 0", "0 of 8 GPUs free"]
    red, green, blue = json.loads(f"[{style(cell('gpu0001').locator('.busy'), 'fill')[4:-1]}]")
    assert max(red, green, blue) - min(red, green, blue) < 20

    # The second host runs replica 1 of stage 0.
    assert [style(cell(hosts[at]), "fill") for at in (0, 1, 5)] == [BLUE, BLUE, ORANGE]
    page.get_by_label("DP replica").check()
    assert [style(cell(hosts[at]), "fill") for at in (0, 1, 5)] == [BLUE, ORANGE, ORANGE]
    assert page.locator(".maps .legend:visible b").all_text_contents() == ["DP replica"]

    page.locator(".map").first.focus()
    page.keyboard.press("Escape")
    assert page.locator("#tip").is_hidden()
    page.keyboard.press("ArrowRight")
    assert page.text_content("#tip").startswith("gpu0000\n")
    switch_theme(page)


def test_the_matrix_gives_each_cells_bytes(open_report, small_plan, tmp_path):
    page = open_report(placer.write_report(small_plan, tmp_path / "plan.html"))
    pipelines = page.locator(".heat").last
    side = pipelines.bounding_box()["width"] / 4
    for src, dst, size in [(0, 2, 3), (2, 0, 1), (3, 1, 0)]:
        where = {"x": (dst + 0.5) * side, "y": (src + 0.5) * side}
        lines = tip_of(page, pipelines, position=where)
        assert lines == [f"pp: {size} GB per step", f"from rank {src}", f"to rank {dst}"]


def test_a_large_plan_aggregates(open_report, tmp_path):
    fabric, _ = builders.tree([100] * 50)
    workload = builders.table([(rank, rank + 1, 1) for rank in range(255)])
    plan = placer.plan(workload, fabric, objective="bytes", samples=2, time_limit=0.01)
    page = open_report(placer.write_report(plan, tmp_path / "plan.html"))
    assert page.locator(".map").first.locator("[data-cell]").count() == 5000 / 2
    assert tip_of(page, page.locator('[data-cell="0"]').first)[0] == "h[0-1]"
    # 256 ranks make 64 blocks of 4.
    corner = {"position": {"x": 1, "y": 1}}
    assert (
        tip_of(page, page.locator(".heat:visible").first, **corner)[1] == "from rank 0\N{EN DASH}3"
    )
    page.get_by_label("the first 64").check()
    assert tip_of(page, page.locator(".heat:visible").first, **corner)[1] == "from rank 0"


def test_a_comparison(open_report, placer_cli):
    fabrics = "--fabric fat-tree --fabric fat-tree:oversubscription=8 --fabric three-tier:hosts=4"
    job = "--model llama-8b --gpus 64 --tp 8 --pp 1 --samples 10"
    rows = placer_cli(f"compare {job} {fabrics} --json --report fabrics.html").json
    page = open_report("fabrics.html")
    full, thin = (row for row in rows if row["strategy"] == "placer" and row["score"])
    assert page.locator("tbody td:nth-child(2)").all_text_contents() == ["fat-tree", "fat-tree 8:1"]
    assert "three-tier" in page.text_content("main")
    points = page.locator("[data-tip] .point")
    for at, row in enumerate([full, thin]):
        _, time, cost = tip_of(page, points.nth(at))
        assert time == f"{row['score']['step_seconds']:.3f} s with H100s"
        assert cost.startswith(f"${row['dollars_per_gpu']:,.0f} and")
    # The thin fabric is cheaper and slower: to the left, and higher up.
    right, left = (points.nth(at).bounding_box() for at in range(2))
    assert left["x"] < right["x"]
    assert left["y"] < right["y"]
    switch_theme(page)


def test_a_replay(open_report, placer_cli):
    # One host. The first job holds all of it for 100 s; the second waits, then holds half.
    Path("jobs.csv").write_text("job_id,submit,duration,gpus\na,0,100,8\nb,0,100,4\n")
    command = "replay jobs.csv --hosts 1 --policy placer,spread --report replay.html"
    assert placer_cli(command).code == 0
    page = open_report("replay.html")

    def tips(title, at):
        chart = page.locator("section", has=page.get_by_role("heading", name=title, exact=True))
        return tip_of(page, chart.locator(".strip").nth(at))[1:]

    assert tips("Utilisation over time", 5) == ["placer: 100.0%", "spread: 100.0%"]
    assert tips("Utilisation over time", -5) == ["placer: 50.0%", "spread: 50.0%"]
    assert tips("Queue over time", 5) == ["placer: 1.0 jobs", "spread: 1.0 jobs"]
    assert tips("Queue over time", -5) == ["placer: 0.0 jobs", "spread: 0.0 jobs"]
    # The axis runs from 1 to 10 min, so strip 55 of 160 is 60 x 10^(55/159) = 133 s.
    assert [tips("Completion times", at)[0] for at in (0, 55, -1)] == [
        f"placer: {share}.0%" for share in (0, 50, 100)
    ]
    assert tip_of(page, page.locator("[data-tip] .bar").first) == ["placer", "mean: 2.50 min"]
    page.get_by_label("spread").uncheck()
    shown = [style(line, "display") for line in page.locator("polyline").all()]
    assert shown == ["none", "inline"] * 3
    switch_theme(page)


def test_names_stay_text(open_report, small_plan, placer_cli, tmp_path):
    fabric = small_plan.placement.fabric
    named = fabric.description.model_copy(update={"name": HOSTILE, "assumptions": (HOSTILE,)})
    fabric = replace(fabric, description=named, assumptions=(HOSTILE,))
    fabric = replace(fabric, hosts=tuple(f"{HOSTILE[:40]}{x}x" for x in fabric.hosts))
    phases = tuple(HOSTILE + phase for phase in small_plan.workload.source.phases)
    workload = replace(
        small_plan.workload, source=replace(small_plan.workload.source, phases=phases)
    )
    workload = replace(workload, name=HOSTILE)
    Path("<img src=x>.csv").write_text("job_id,submit,duration,gpus\n<b>,0,9,8\n")
    subjects = {
        "plan": (placer.plan(workload, fabric, command=HOSTILE), HOSTILE),
        "comparison": (placer.compare(workload, [fabric]), HOSTILE),
        "replay": (placer.replay_history("<img src=x>.csv", policies="placer"), "<img src=x>.csv"),
    }
    for name, (subject, text) in subjects.items():
        page = open_report(placer.write_report(subject, tmp_path / f"{name}.html", folder=HOSTILE))
        assert page.text_content("h1").startswith(text)
        assert page.title().startswith(text)
        if name == "plan":
            assert tip_of(page, page.locator('[data-cell="1"]').first)[0] == f"{HOSTILE[:40]}h1x"
        if name != "replay":
            assert HOSTILE[2:] in "".join(
                tip_of(page, page.locator("[data-tip] :is(.bar, .point)").first)
            )
        assert page.locator("img").count() == 0


def test_it_follows_the_system_and_reads_without_scripts(open_report, small_plan, tmp_path):
    path = placer.write_report(small_plan, tmp_path / "plan.html")
    page = open_report(path, color_scheme="dark")
    assert style(page.locator("body"), "backgroundColor") == NEARLY_BLACK
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page = open_report(path, java_script_enabled=False)
    assert page.locator(".map [data-cell]:visible").count() == 2 * 7
    assert page.locator("#theme").is_hidden()
