"""No cell is cut and no row is lost, in any kind of table."""

import csv
import io
import random
from collections import Counter
from datetime import datetime, timedelta
from pathlib import Path

import pytest

import placer
from placer import InputError
from placer.files import tables
from placer.planning.queue.queue_file import read_queue
from placer.replay.histories.reading import load_history
from placer.studies.runs import load_runs
from tests.fabric.samples import groups
from tests.replay.histories import history_samples
from tests.workload.jobs import edges

JOBS = "job_id,submit,duration,gpus\n"
RUNS = "run_id,layers,hidden,heads,vocab,seq_len,global_batch,gpus,tp,pp\n"
RUN = "24,2048,16,51200,2048,512,32,1,1\n"


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "t.csv").write_text(text, encoding=encoding)
        return tmp_path / "t.csv"

    return save


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **dialect).writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize("note", ["ticket # 42", '"see\n# 42"', "# 42", '"a, ""b"""'])
def test_a_note_takes_nothing_from_its_row(saved, note):
    command = "python t.py --tag 'run # 2' --lr 3"
    (job,) = read_queue(
        saved(f"name,model,gpus,note,tp,command\na,llama-8b,8,{note},4,{command}\n")
    )
    assert (job.settings["tp"], job.command) == (4, command)


def test_a_command_may_have_several_lines(saved):
    (job,) = read_queue(
        saved('name,command,model,gpus\na,"cd x\n\n# go\npython t.py",llama-8b,8\n')
    )
    assert job.command == "cd x\n\n# go\npython t.py"


def test_a_name_may_start_with_a_hash(saved):
    history = load_history(saved(f'{JOBS}#101,0,100,8\n"# 102",5,100,8\nc,9,100,8\n'))
    assert [job.job_id for job in history.jobs] == ["#101", "# 102", "c"]
    queue = read_queue(saved("name,model,gpus\n#1,llama-8b,8\nb,llama-8b,8\n"))
    assert [job.name for job in queue] == ["#1", "b"]
    assert [run.run_id for run in load_runs(saved(f"{RUNS}#1,{RUN}b,{RUN}"))] == ["#1", "b"]


def test_a_quoted_line_break_makes_no_row(saved):
    fabric = placer.load_fabric(saved('host,leaf,note\nn1,l1,"moved from\nn9,l2"\nn2,l1,\n'))
    assert list(fabric.hosts) == ["n1", "n2"]
    workload = placer.load_traffic(saved('src,dst,bytes,note\n0,1,100,"was\n2,3,999999,in May"\n'))
    assert (workload.ranks, edges(workload.traffic(), "other")) == (2, {(0, 1): 100})


@pytest.mark.parametrize(
    "rows", ['0,1,5,"open\n1,0,7,x\n', '0,1,5,"open\n1,0,7,x\n2,0,7,"y"\n', '0,1,5,"open']
)
def test_a_stray_quote_swallows_no_rows(saved, rows):
    with pytest.raises(InputError, match="line 2: a quote opens a cell"):
        placer.load_traffic(saved(f"src,dst,bytes,note\n{rows}"))


@pytest.mark.parametrize(
    "text",
    [
        'src,dst,bytes\n# a comment,"with a quote\n0,1,5\n',
        "src,dst,bytes\n0,1,5 # big, and slow\n",
        "src,dst,bytes,kind,phase\n0,1,5 # a short row\n",
        "src,dst,bytes,kind\n0,1,5,other # as usual\n",
        "src dst bytes kind phase # titles\n0\t1  5 # two words\n",
        'src,dst,bytes\n"# from a sheet, padded",,\n0,1,5\n',
        'src,dst,bytes,"a title\non two lines"\n0,1,5,x\n',
        "#,src,dst,bytes\n1,0,1,5\n",
    ],
)
def test_comments_that_can_be_nothing_else(saved, text):
    assert edges(placer.load_traffic(saved(text)).traffic(), "other") == {(0, 1): 5}


def test_a_comment_that_would_make_a_switch_is_refused(saved):
    with pytest.raises(InputError, match=r"line 3: leaf is 'l1 # moved', which could be a name"):
        placer.load_fabric(saved("host,leaf\nn1,l1\nn2,l1 # moved\n"))
    fabric = placer.load_fabric(saved("host,leaf\nn1,Rack # 1\nn2,Rack # 2\nn3,Rack # 1\n"))
    assert groups(fabric, fabric.host_groups[0]) == "n1 n3|n2"


def test_rows_that_are_left_out_are_counted(saved, placer_cli):
    history = load_history(saved(f"z,0,1,8\n{JOBS}a,0,9,8\n# b,5,9,8\nc,7,9,8\nTotal,,18,16\n"))
    reasons = ["stood above the header", "was commented out", "added up the other rows"]
    assert (history.rows, history.skipped) == (5, dict.fromkeys(reasons, 1))
    for command, text in [
        ("traffic --traffic", "src,dst,bytes\n0,1,5\n#1,0,5\n"),
        ("fabric show", "host,leaf\nn1,a\n# n2,a\n"),
        ("plan --jobs", "name,model,gpus\na,llama-8b,8\n# b,llama-8b,8\n"),
        ("estimate --runs", f"{RUNS}a,{RUN}# b,{RUN}"),
        ("evaluate --model llama-8b --gpus 1 --ranks", "rank,host\n0,gpu0000\n#1,gpu0000\n"),
    ]:
        shown = " ".join(placer_cli(command, saved(text)).out.split())
        assert "Left out 1 row of t.csv that was commented out: line 3." in shown, command


def test_a_runs_table_from_a_spreadsheet(saved):
    total = "Total,72,6144,48,153600,6144,1536,96,3,3\n"
    spelled = 'b,2.4E+01,2 048,16.0,"51,200",2.048,512,32,1,1\n'
    first, second, _ = load_runs(saved(f"{RUNS}a,{RUN}{spelled}c,{RUN}{total}"))
    job = second.jobs[0]
    assert (job.model.layers, job.model.hidden, job.model.vocab) == (24, 2048, 51200)
    assert second.jobs == first.jobs


def test_a_job_may_be_called_total(saved):
    queue = read_queue(saved("name,model,gpus\na,llama-8b,8\ntotal,llama-8b,8\n"))
    assert [job.name for job in queue] == ["a", "total"]


@pytest.mark.parametrize(
    ("other", "size"), [("2,5", 1.5), ("1.000.000", 1.5), ("2.5", 1500), ("1,000,000", 1500)]
)
def test_a_column_settles_its_decimal_mark(saved, other, size):
    workload = placer.load_traffic(saved(f"src;dst;bytes\n0;1;1,500\n1;0;{other}\n"))
    assert edges(workload.traffic(), "other")[0, 1] == size


@pytest.mark.parametrize(
    "layout",
    [
        "%d/%m/%Y %H:%M",
        "%m/%d/%Y %I:%M %p",
        "%d-%m-%Y %H:%M:%S",
        "%m/%d/%y %H:%M",
        "%d/%m/%y %H:%M",
        "%d.%m.%Y %H:%M",
        "%d %b %Y %H:%M",
        "%d-%b-%y %H:%M",
        "%B %d, %Y at %I:%M%p",
        "%a %b %d %H:%M:%S %Y",
        "%a, %d %b %Y %H:%M:%S +0200",
    ],
)
def test_dates_in_any_clear_spelling(saved, layout):
    chance = random.Random(layout)
    minutes = [0, *sorted(chance.sample(range(1, 40 * 1440), 30))]
    times = (datetime(2024, 3, 1) + timedelta(minutes=each) for each in minutes)
    rows = [(at, time.strftime(layout), 60, 1) for at, time in enumerate(times)]
    history = load_history(saved(JOBS + as_csv(rows)))
    assert [job.submit for job in history.jobs] == [60 * each for each in minutes]


def test_dotted_dates_have_the_day_first(saved):
    history = load_history(saved(f"{JOBS}a,01.03.2024,5,1\nb,02.03.2024,5,1\n"))
    assert history.jobs[1].submit == 86_400


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        ("01/03/2024", "02/03/2024", "line 2: .* ambiguous, 03 Jan 2024 or 01 Mar 2024"),
        ("13/03/2024,1,1\nc,14/03/2024", "03/15/2024", "line 4: .* another order"),
        ("45352.25", "45353.0277777778", "line 2: .* serial date"),
        ("45352", "45355", "line 2: .* serial date"),
        ("2024-03-01", "45355", "line 3: .* serial date"),
        ("2024-03-01 10:00 PST", "2024-03-01 11:00 PDT", "line 2: .* no date"),
    ],
)
def test_doubtful_dates_are_named(saved, first, second, words):
    with pytest.raises(InputError, match=words):
        load_history(saved(f"{JOBS}a,{first},3600,1\nb,{second},3600,1\n"))


def test_sacct_from_a_spreadsheet(saved):
    rows = [line.split("|") for line in history_samples.SACCT.splitlines()]
    expected = load_history(saved(history_samples.SACCT)).jobs
    at = rows[0].index("JobName")
    rows[1][at] = "two\n" + ",".join("x" * len(rows[0]))
    assert [job.job_id for job in load_history(saved(as_csv(rows))).jobs] == [
        job.job_id for job in expected
    ]


@pytest.mark.parametrize(
    "text",
    [
        'NODELIST,REASON,STATE\nn1,"was\nn2,none,idle",drain\nn3,,idle\n',
        "NODELIST,REASON,STATE\nn[1-2],,drain\nn3,,idle\n",
        "NODELIST;REASON;STATE\nn1;ticket #42;drain\nn3;none;idle\n",
        "NODELIST REASON STATE\nn1 now idle #42 drain\nn3 none idle\n",
    ],
)
def test_a_reason_in_sinfo_frees_no_host(saved, tmp_path, text):
    (tmp_path / "tree").write_text("SwitchName=a Nodes=n[1-3]\n")
    fabric = placer.load_fabric(tmp_path / "tree", available=saved(text))
    assert fabric.free.any(axis=1).tolist() == [False, False, True]


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_any_text_reads_back_as_it_was_written(monkeypatch, separator, quoting):
    monkeypatch.setattr(tables, "_ROWS_AT_ONCE", 7)
    chance, pieces = random.Random(separator), ["x", "#", " # ", '"', "\n", "\n#", *",;\t| "]

    def cell():
        return chance.choice("#é") + "a" + "".join(chance.choices(pieces, k=3)) + "z"

    rows = [[cell(), str(at), cell()] for at in range(300)]
    text = as_csv([["a", "n", "b"], *rows], delimiter=separator, quoting=quoting)
    table = tables.parse_table(text.encode(), "t", dict.fromkeys("anb", ()), {}, "ab")
    assert [list(row) for row in zip(*map(table.texts, "anb"), strict=True)] == rows
    assert table.row_numbers[-1] == 2 + sum(1 + "".join(row).count("\n") for row in rows[:-1])


def test_traffic_adds_up_across_parts(saved, monkeypatch):
    monkeypatch.setattr(tables, "_ROWS_AT_ONCE", 10)
    chance, expected = random.Random(0), Counter()
    rows = [
        [*(chance.randrange(4) for _ in "sdb"), chance.choice(["tp", "dp"]), chance.choice("zam")]
        for _ in range(500)
    ]
    for src, dst, size, kind, phase in rows:
        expected[phase, ("tp", "cp", "dp").index(kind), src, dst] += size * (src != dst)
    found = placer.load_traffic(saved("src,dst,bytes,kind,phase\n" + as_csv(rows))).traffic()
    phases = [found.phases[at] for at in found.phase]
    keys = zip(phases, found.kind, found.src, found.dst, strict=True)
    assert list(zip(keys, found.bytes, strict=True)) == sorted((+expected).items())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("rows", [0, 30_000])
def test_an_accent_is_kept_however_late_it_comes(saved, encoding, rows):
    text = "src,dst,bytes,phase\n" + "0,1,5,a\n" * rows + "0,1,5,müller\n"
    assert placer.load_traffic(saved(text, encoding)).traffic().phases[-1] == "müller"


def is_noticed(read, path):
    try:
        return any("cut short" in note for note in read(path).assumptions)
    except InputError:
        return True


@pytest.mark.parametrize(
    ("read", "text"),
    [
        (placer.load_traffic, "src,dst,bytes\n0,1,1234567890\n1,0,1234567890\n"),
        (placer.load_fabric, "host,leaf\nn1,leaf10\nn2,leaf11\n"),
        (placer.load_fabric, "SwitchName=a Nodes=n1,n22\nSwitchName=b Switches=a\n"),
        (placer.load_fabric, "[clos]\nhosts = 16\nports = 64\n"),
        (load_history, f"{JOBS}a,0,100,16\nb,5,100,128\n"),
        (load_history, history_samples.SACCT[: history_samples.SACCT.index("|900") + 4] + "\n"),
    ],
    ids=["traffic", "switches", "tree", "recipe", "history", "sacct"],
)
def test_a_cut_inside_a_line_is_noticed_and_a_typed_file_is_read(saved, read, text):
    assert not is_noticed(read, saved(text))
    assert read(saved(text.rstrip()))
    cuts = [text[:end] for end in range(len(text) - 30, len(text))]
    inside = [cut for cut in cuts if not cut.endswith("\n")]
    assert [cut for cut in inside if not is_noticed(read, saved(cut))] == []


def test_a_long_table_that_ends_in_half_a_row_is_refused(saved):
    with pytest.raises(InputError, match="line 302: the file ends in the middle"):
        placer.load_traffic(saved("src,dst,bytes,kind\n" + "0,1,555,dp\n" * 300 + "0,1,5"))


def test_a_tree_without_its_top_is_noticed(saved):
    assert is_noticed(placer.load_fabric, saved("SwitchName=a Nodes=n1\nSwitchName=b Nodes=n2\n"))


@pytest.mark.parametrize(
    ("command", "name", "read"),
    [
        ("traffic --model llama-8b --gpus 4 --tp 2", "x.csv", placer.load_traffic),
        ("fabric import fat-tree --hosts 8", "x.toml", placer.load_fabric),
    ],
)
def test_a_file_that_placer_wrote_shows_a_cut_at_any_line(placer_cli, saved, command, name, read):
    placer_cli(command, "--out", name)
    lines = Path(name).read_text().splitlines(keepends=True)
    noticed = [is_noticed(read, saved("".join(lines[:end]))) for end in range(len(lines) + 1)]
    assert noticed == [True] * len(lines) + [False]
