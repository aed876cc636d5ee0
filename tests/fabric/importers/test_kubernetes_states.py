import json

import pytest
import yaml

from placer import InputError
from placer.fabric.state.availability import restrict
from tests.fabric.state.test_availability import ALL, free

GPU = "nvidia.com/gpu"


def node(name, gpus="4", ready="True", **spec):
    status = {
        "allocatable": {"cpu": "64", "pods": "110"} | ({GPU: gpus} if gpus else {}),
        "conditions": [{"type": "Ready", "status": ready}],
    }
    metadata = {"name": name}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": metadata,
        "spec": spec,
        "status": status,
    }


def container(gpus, key="limits", **more):
    return {"resources": {key: {GPU: gpus}}, **more}


def pod(name, host, *containers, phase="Running", **spec):
    spec |= {"nodeName": host, "containers": list(containers)}
    return {"kind": "Pod", "metadata": {"name": name}, "spec": spec, "status": {"phase": phase}}


def taint(key, effect="NoSchedule"):
    return {"key": key, "effect": effect}


def listed(items):
    return {"apiVersion": "v1", "items": items, "kind": "List"}


@pytest.fixture
def read(fabric_from, tmp_path):
    site = fabric_from("SwitchName=a Nodes=n[1-6]", gpus_per_host=4)

    def lists(*each, dump=json.dumps):
        paths = [tmp_path / f"list{at}" for at in range(len(each))]
        for path, items in zip(paths, each, strict=True):
            path.write_text(dump(listed(items)))
        return restrict(site, paths)

    return lists


@pytest.mark.parametrize("dump", [json.dumps, yaml.safe_dump])
def test_nodes_that_take_no_pods_are_counted_by_reason(read, dump):
    nodes = [
        node("n1", taints=[taint(GPU), taint("spot", "PreferNoSchedule")]),
        node("n2", unschedulable=True, taints=[taint("node.kubernetes.io/unschedulable")]),
        node("n3", ready="Unknown"),
        node("n4", taints=[taint("team", "NoExecute")]),
        node("n5", gpus=None),
        node("control-plane", gpus=None),
    ]
    fabric = read(nodes, [], dump=dump)
    assert free(fabric) == {"n1": ALL}
    reasons = ["cordoned", "not ready", "tainted team", "without GPUs", "not in --available"]
    assert dict(fabric.ruled_out) == dict.fromkeys(reasons, 1)
    assert "lists no running pod" in fabric.assumptions[-1]


def test_unfinished_pods_hold_their_gpus(read):
    sidecar = container("1", restartPolicy="Always")
    pods = [
        pod("two-containers", "n1", container("1"), container(2, "requests")),
        pod("done", "n2", container("4"), phase="Succeeded"),
        pod("failed", "n2", container("4"), phase="Failed"),
        pod("starting", "n3", container("4"), phase="Pending"),
        pod("init", "n4", container("1"), initContainers=[container("2"), container("2")]),
        pod("sidecar", "n5", container("1"), initContainers=[sidecar, container("2")]),
        pod("waiting", None, container("4"), phase="Pending"),
    ]
    fabric = read(pods, [node(f"n{n}") for n in range(1, 6)], pods)
    counts = {host: len(gpus) for host, gpus in free(fabric).items()}
    assert counts == {"n1": 4 - (1 + 2), "n2": 4, "n4": 4 - max(1, 2), "n5": 4 - (1 + 2)}
    assert dict(fabric.ruled_out)["fully in use"] == 1
    assert "Pods that have no node yet ask for 4 more GPUs." in fabric.assumptions


@pytest.mark.parametrize(
    ("items", "words"),
    [
        ([pod("a", "n1")], "lists no nodes; add"),
        ([{"kind": "Service"}], "not a whole Kubernetes list of nodes or pods"),
        ([node("n1", gpus="many")], "n1 has 'many' of nvidia.com/gpu"),
        ([node("n1") | {"status": {}}], "n1 has no status.allocatable"),
        ([node("x1", ready="False")], "names x1, but site.txt has only"),
    ],
)
def test_refusals(read, items, words):
    with pytest.raises(InputError, match=words):
        read(items)
