"""Damaged lists of free hosts and host descriptions load or are refused in one line."""

import json
import random
import re

import pytest
import yaml

from placer import InputError
from placer.fabric.description import HostType
from placer.fabric.importers.host.host_map import apply_host_files
from placer.fabric.state.availability import restrict
from tests.fabric.importers.test_host_map import IBSTAT, MATRIX, XML
from tests.fabric.importers.test_kubernetes_states import container, listed, node, pod, taint
from tests.fabric.state.test_availability import GRES, NODES
from tests.files.test_fuzz import damaged

CLUSTER = listed([node("n1", taints=[taint("a")]), node("n2"), pod("a", "n2", container("1"))])
NAMED = '"0x020700"><nic><net name="mlx5_0" speed="200000"/></nic></pci>'
FREE_HOSTS = {
    "guessed columns": GRES,
    "titled columns": "NODELIST|GRES|GRES_USED|STATE\n" + GRES.replace(" ", "|"),
    "scontrol": NODES,
    "json": json.dumps(CLUSTER),
    "yaml": yaml.safe_dump(CLUSTER),
}
HOST_FILES = {
    "matrix": MATRIX,
    "ibstat": IBSTAT,
    "xml": XML.replace('"0x020700"/>', NAMED, 1),
    "all": MATRIX + IBSTAT + XML,
}


@pytest.mark.parametrize("name", FREE_HOSTS | HOST_FILES)
def test_damaged_files(tmp_path, fabric_from, name):
    site, path = fabric_from("SwitchName=a Nodes=n[1-6]", gpus_per_host=4), tmp_path / "sample"
    chance, refusals = random.Random(name), []
    for _ in range(300):
        path.write_bytes(damaged((FREE_HOSTS | HOST_FILES)[name].encode(), chance))
        try:
            restrict(site, path) if name in FREE_HOSTS else apply_host_files(HostType(), [path])
        except InputError as error:
            refusals.append(str(error))
    assert 0 < len(refusals) < 300
    assert [t for t in refusals if not re.fullmatch(r".*(sample|--available).*[.?]", t)] == []
