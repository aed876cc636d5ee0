import pandas as pd
import pytest

from placer import InputError, load_traffic
from placer.workload.readers.table import write_traffic
from tests.workload.jobs import edges


@pytest.fixture
def load(tmp_path):
    def from_text(text, gpus=None):
        (tmp_path / "t.csv").write_text(text, encoding="utf-8")
        return load_traffic(tmp_path / "t.csv", gpus)

    return from_text


@pytest.mark.parametrize(
    "text",
    [
        "src,dst,bytes\n0,1,1500000\n2,0,2.5",
        "Bytes;To;From\n1.500.000;1;0\n2,5;0;2\n;;\n",
        'src,dst,bytes\n0,1,"1,500,000"\n2.0,0,25e-1\n',
        "Traffic, per step\n\n# by rank\nsrc\tdst\tbytes\n0\t1\t1500000\n# more\n2\t0\t2.5\n",
        "src  dst  bytes\n  0    1  1500000\n  2    0  2.5\n",
        "| src | dst | bytes |\n|---|---|---|\n| 0 | 1 | 1500000 |\n| 2 | 0 | 2.5 |\n",
        "src,dst,bytes\n0,1,1000000\nsrc,dst,bytes\n0,1,500000\n2,0,2.5\n1,1,9\n1,2,0\n",
        "src,dst,bytes # per step\n0,1,1500000  # the big one\n2,0,2.5,,\n",
        "# src dst bytes\n0 1 1.5e+06\n2 0 2.5\n",
        "# src dst bytes\nbytes,src,dst\n1500000,0,1\n2.5,2,0\n",
        "```csv\nsrc,dst,bytes\n0,1,1500000\n2,0,2.5\n```\n",
    ],
)
def test_tables_read_alike_however_they_were_saved(load, text):
    workload = load(text)
    assert workload.ranks == 3
    assert edges(workload.traffic(), "other") == {(0, 1): 1_500_000, (2, 0): 2.5}


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("", "a header but no rows"),
        ("0,1,5\n\n0,1,-5", "line 4: bytes is '-5'"),
        ("0,1,nan", "line 2: bytes is 'nan'"),
        ("0,1", "line 2: bytes is ''"),
        ("0,1,5\n#N/A,1,5", "line 3: src is '#N/A'"),
        ("0,1,5\n#DIV/0!,1,5", "line 3: src is '#DIV/0!'"),
        ("0,1,5\n####,1,5", "line 3: src is '####'"),
        ("0.5,1,5", "line 2: src is 0.5"),
        ("0,1048576,5", "line 2: dst is '1048576'"),
        ("0,1,1.500", "line 2: .*decimal mark or a thousands separator"),
        ("0,1,5,dp,x,7", "line 2: 6 cells under 5"),
        ("0,1,5,zz", "line 2: kind is 'zz'"),
        ("0,1,1e18\n0,1,1e18", "add up to more than"),
        ("\n".join(f"0,1,5,dp,p{n}" for n in range(257)), "257 phases"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals_name_the_line(load, rows, words):
    with pytest.raises(InputError, match=f"t.csv.*{words}"):
        load(f"src,dst,bytes,kind,phase\n{rows}\n")


def test_kinds_give_groups_and_degrees(load):
    workload = load("src,dst,bytes,kind\n0,1,5,TP\n3,2,5,tp\n0,2,5,dp\n")
    assert workload.groups() == {"tp": [[0, 1], [2, 3]], "dp": [[0, 2], [1], [3]]}
    assert workload.degrees() == {"tp": 2, "pp": 1, "dp": 2, "cp": 1, "ep": 1}


def test_an_empty_kind_column_is_reported_like_a_missing_one(load):
    assert "gives no kinds" in load("src,dst,bytes,kind\n0,1,5,\n").assumptions[0]


def test_phases_that_look_alike_are_one_and_silent_ones_are_dropped(load):
    rows = "0,1,5,Caf\u00e9\n1,0,5,cafe\u0301\n0,1,0,idle\n0,1,5,step #2\n"
    assert load(f"src,dst,bytes,phase\n{rows}").traffic().phases == ("caf\u00e9", "step #2")


def test_gpus_may_add_ranks_but_not_drop_them(load):
    assert load("src,dst,bytes\n0,3,5\n", 6).ranks == 6
    with pytest.raises(InputError, match="names ranks up to 3"):
        load("src,dst,bytes\n0,3,5\n", 3)


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
@pytest.mark.parametrize("gpus", [2, 6])
def test_a_written_table_reads_back(load, tmp_path, name, gpus):
    table = load("src,dst,bytes,kind,phase\n0,1,5,dp,=1+1\n1,0,7,pp,b\n", gpus)
    write_traffic(table.traffic(), tmp_path / name)
    traffic = load_traffic(tmp_path / name).traffic()
    assert (traffic.ranks, traffic.phases) == (gpus, ("=1+1", "b"))
    assert (edges(traffic, "dp"), edges(traffic, "pp")) == ({(0, 1): 5}, {(1, 0): 7})


def test_a_phase_stays_text_in_a_spreadsheet(load, tmp_path):
    write_traffic(load("src,dst,bytes,phase\n0,1,5,=1+1\n").traffic(), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().splitlines()[1] == "0,1,5,other,'=1+1,1"


def test_parquet_errors_name_the_row_or_the_damage(tmp_path):
    path = tmp_path / "t.parquet"
    pd.DataFrame({"src": [0, 1], "dst": [1, 0], "bytes": [5, None]}).to_parquet(path)
    with pytest.raises(InputError, match="row 2: bytes is ''"):
        load_traffic(path)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="damaged or truncated"):
        load_traffic(path)
    pd.DataFrame({"src": [0], "dst": [1]}).to_parquet(path)
    with pytest.raises(InputError, match="no column bytes"):
        load_traffic(path)
