from pathlib import Path

import pytest

from placer import load_fabric
from tests.fabric import samples

pytestmark = pytest.mark.usefixtures("few_samples")


def test_list(placer_cli):
    names = [preset["name"] for preset in placer_cli("fabric list --json").json]
    assert {"fat-tree", "rail-only", "rail-optimized", "alibaba-hpn7"} <= set(names)
    rows = placer_cli("fabric list").out.splitlines()[2:]
    assert [row.split()[0] for row in rows if row[:1].strip()][: len(names)] == sorted(names)


def test_show_a_preset(placer_cli):
    command = "fabric show rail-optimized --gpus 4096 --exclude gpu[0000-0009]"
    facts = placer_cli(command, "--json").json
    assert (facts["hosts"], facts["gpus"], facts["free_gpus"]) == (512, 4096, 4096 - 80)
    assert (facts["switches"], facts["links"]) == ([128, 128, 64], 2 * 4096)
    rows = [line.split() for line in placer_cli(command).out.splitlines()]
    assert ["leaf", "128", "4,096", "1,638.4", "1:1"] in rows


def test_show_a_site_file_sets_what_is_listed_beside_what_is_assumed(placer_cli):
    Path("[red]site").write_text(
        "SwitchName=a Nodes=n[1-2]\nSwitchName=b Nodes=n3\nSwitchName=s Switches=a,b\n"
    )
    facts = placer_cli("fabric show [red]site --json").json
    assert (facts["hosts"], facts["switches"], facts["links"]) == (3, [2, 1], 2)
    lines = placer_cli("fabric show [red]site --uplinks 4").out.splitlines()
    assert lines[0] == "[red]site: 3 hosts, 24 GPUs"
    assert ["spine", "1", "4", "0", "0.0", "-"] in [line.split() for line in lines]


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        (samples.ib_records(samples.rail_cables()[1:]), "--nic-gbps 200 --socket-ifname eth0"),
        (samples.BLOCKS, "--hosts-per-domain 2 --rails 4 --oversubscription 3"),
        (samples.as_list(samples.four_nodes()), "--routing ecmp --qps 4"),
        (samples.TABLE.replace("p2", 'p"2\\'), "--gpu a100"),
    ],
    ids=["dump", "blocks", "nodes", "table"],
)
def test_an_imported_fabric_reads_back_and_scores_the_same(placer_cli, text, flags):
    Path("site").write_text(text)
    assert placer_cli("fabric import site", flags).code == 0
    sources = f"site {flags}", "fabric.toml"
    before, after = (placer_cli("fabric show --json", source).json for source in sources)
    assert before | {"assumptions": None} == after | {"assumptions": None}
    assert set(after["assumptions"]) <= set(before["assumptions"])
    Path("hosts").write_text("\n".join(load_fabric("fabric.toml").hosts[-4:]))
    job = "evaluate --model llama-8b --tp 8 --pp 2 --dp 2 --ranks hosts --json --fabric"
    before, after = (placer_cli(job, source).json["score"] for source in sources)
    assert before == after
    assert before["cross_spine_bytes"] > 0


def test_import_replaces_only_a_fabric_file(placer_cli):
    Path("site").write_text(samples.BLOCKS)
    Path("other.toml").write_text('name = "mine"\n')
    for taken in ("site", "other.toml", "."):
        refused = placer_cli("fabric import site --out", taken)
        assert (refused.code, "another --out" in refused.err) == (2, True)
    assert Path("site").read_text() == samples.BLOCKS
    placer_cli("fabric import rail-only")
    assert placer_cli("fabric import site --json").json["out"] == "fabric.toml"
    assert len(load_fabric("fabric.toml").hosts) == 8
    assert "leave out --exclude" in placer_cli("fabric import site --exclude n1").err


def test_check_exits_4_on_a_fault(placer_cli):
    clean = placer_cli("fabric check rail-optimized")
    assert (clean.code, clean.out.splitlines()[0]) == (0, "rail-optimized: no faults found")
    Path("site").write_text("SwitchName=a Nodes=n[1-2]\nSwitchName=b Nodes=n3\n")
    found = placer_cli("fabric check site --json")
    (fault,) = found.json["faults"]
    assert (found.code, fault["kind"], fault["hosts"]) == (4, "island", ["n3"])
    assert "- No path joins n3 to the 2 hosts" in placer_cli("fabric check site").out
