import pytest

from placer import InputError, load_fabric
from tests.fabric.samples import BLOCKS, SLURM_YAML, groups, tiers

PAIRS, FOURS, ALL = "n1 n2|n3 n4|n5 n6|n7 n8", "n1 n2 n3 n4|n5 n6 n7 n8", "n1 n2 n3 n4 n5 n6 n7 n8"
SCONTROL = BLOCKS.replace(" Nodes", " BlockIndex=0 Nodes").replace("\n", " BlockSize=2\n")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (BLOCKS, [PAIRS, ALL]),
        (BLOCKS + "BlockSizes=2,4", [PAIRS, FOURS, ALL]),
        ("blocksizes = 2, 8, 16\n" + BLOCKS, [PAIRS, ALL]),
        (SCONTROL + "AggregatedBlock=b[0-1] Nodes=n[1-4] BlockSize=4", [PAIRS, FOURS, ALL]),
        (SCONTROL.replace("Size=2", "Size=0"), [PAIRS, ALL]),
    ],
)
def test_neighbouring_blocks_pair_up_at_each_size(fabric_from, text, expected):
    assert tiers(fabric_from(text)) == expected


def test_blocks_are_nvlink_domains_only_when_asked(fabric_from):
    assert fabric_from(BLOCKS).domain_gpus == 8
    racks = fabric_from(BLOCKS, hosts_per_domain=18, gpus_per_host=4)
    assert (groups(racks, racks.domain), racks.domain_gpus) == (PAIRS, 2 * 4)
    with pytest.raises(InputError, match="'b' has 3 hosts, and nothing says which 2"):
        fabric_from("BlockName=b Nodes=n[1-3]", hosts_per_domain=2)


@pytest.mark.parametrize(
    ("topology", "expected"),
    [
        (None, ["n1 n2 n3|n4", "n1 n2 n3 n4"]),
        ("racks", ["n1 n2|n3 n4", "n1 n2 n3 n4"]),
        ("plain", ["n1 n2 n3 n4 n5"]),
    ],
)
def test_topology_yaml_gives_the_named_or_the_default_topology(fabric_from, topology, expected):
    assert tiers(fabric_from(SLURM_YAML, topology=topology)) == expected


@pytest.mark.parametrize(
    ("text", "topology", "words"),
    [
        (BLOCKS + "BlockSizes=2,6", None, "line 5: the block size 6 is not 2 times a power of two"),
        (BLOCKS + "BlockSizes=0", None, "line 5: '0' is not a list of block sizes"),
        (BLOCKS + "BlockName=b0", None, "line 5: block 'b0' is defined again"),
        (BLOCKS + "BlockName=x Nodes=n8", None, "line 5: n8 is in both 'b3' and 'x'"),
        ("BlockName=b Nodes=n[0-999999999]", None, "past the limit"),
        (BLOCKS, "racks", "leave out --topology"),
        (SLURM_YAML, "loop", "'loop': .*not a ring"),
        (SLURM_YAML, "rack", "did you mean racks"),
        (SLURM_YAML.replace("children", "kids"), None, "switch 1: the keys are 'switch', 'kids'"),
        ("- topology: a\n  flat: true", None, "a flat topology names no hosts"),
        ("- topology: a\n  flat: false", None, "needs exactly one of"),
    ],
)
def test_refusals(fabric_from, text, topology, words):
    with pytest.raises(InputError, match=f"site.txt.*{words}"):
        fabric_from(text, topology=topology)


def test_the_topologies_of_slurms_manual(shared):
    path = shared / "data/clusters/slurm-topology-yaml/slurm-manpage.yaml"
    assert load_fabric(path, topology="topo2").counts() == ((4, 1), 4)
    assert load_fabric(path, topology="topo3a").counts() == ((1,), 0)
    with pytest.raises(InputError, match="not a torus3d"):
        load_fabric(path, topology="topo5")
