"""Host states from Kubernetes node and pod lists."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from placer.errors import InputError, counted, located, quoted, some
from placer.fabric.importers.host_states import HostReport, HostState, check_records
from placer.files.text import PathLike
from placer.files.yaml_documents import field, kubernetes_objects, mappings

GPU_RESOURCE = "nvidia.com/gpu"
_DOCUMENT = re.compile(r"^[ \t-]*+(?:apiVersion|kind)[ \t]*+:|^[ \t]*+(?:\[\s*+)?\{", re.MULTILINE)
_LIST = re.compile(r"kind\W{1,20}(?:Node|Pod)?List")
_MOST_OBJECTS = 65_536
_MOST_NESTED = 1_048_576
_FINISHED = ("Succeeded", "Failed")
_COUNT = re.compile(r"([0-9]{1,6})(?:\.0*)?|([0-9]{1,6})000m")
_LABEL = re.compile(r"[\w./-]{1,317}", re.ASCII)

Object = dict[str, Any]


def is_kubernetes(text: str) -> bool:
    """Return whether the text is JSON or YAML, which no other source of free hosts is."""
    return _DOCUMENT.search(text[:20_000]) is not None


def read_objects(text: str, path: PathLike) -> list[Object]:
    with located(path):
        check_records(text.count("{"), "nested objects", _MOST_NESTED)
    objects = kubernetes_objects(text, path)
    with located(path):
        check_records(len(objects), "nodes and pods", _MOST_OBJECTS)
    is_empty_list = not objects and _LIST.search(text)
    if not (is_empty_list or any(found["kind"] in ("Node", "Pod") for found in objects)):
        raise InputError(
            f"{path} is not a whole Kubernetes list of nodes or pods; give the output of "
            "`kubectl get nodes -o json`, or of sinfo or `scontrol show nodes` as text."
        )
    return objects


def read_kubernetes_states(files: Mapping[str, list[Object]]) -> HostReport:
    """Report the nodes in these files, with the GPUs that the pods in any of them ask for."""
    hosts: dict[str, HostState] = {}
    pods: dict[str, tuple[str, int]] = {}
    for path, objects in files.items():
        with located(path):
            for found in objects:
                if found["kind"] == "Node":
                    hosts[_name(found)] = _node_state(found)
                elif found["kind"] == "Pod" and field(found, "status", "phase") not in _FINISHED:
                    # Lists that overlap name a pod twice.
                    pod = f"{_text(found, 'metadata', 'namespace')}/{_name(found)}"
                    pods[pod] = _text(found, "spec", "nodeName"), _pod_gpus(found)
    where = ", ".join(files)
    if not hosts:
        raise InputError(
            f"{where} lists no nodes; add `kubectl get nodes -o json` as another --available."
        )
    used: Counter[str] = Counter()
    for host, gpus in pods.values():
        used[host] += gpus
    notes = []
    kinds = {found["kind"] for objects in files.values() for found in objects}
    if others := sorted(map(quoted, kinds - {"Node", "Pod"})):
        notes.append(f"Objects of the kind {some(others)} say nothing about free GPUs.")
    if not pods:
        notes.append("--available lists no running pod, so no GPU is taken to be in use.")
    if used[""]:
        notes.append(f"Pods that have no node yet ask for {counted(used[''], 'more GPU')}.")
    hosts = {host: state._replace(used=used[host]) for host, state in hosts.items()}
    return HostReport(where, hosts, tuple(notes))


def _text(found: Object, *keys: str) -> str:
    value = field(found, *keys)
    return str(value) if isinstance(value, str | int) else ""


def _name(found: Object) -> str:
    name = _text(found, "metadata", "name")
    if not _LABEL.fullmatch(name):
        raise InputError(f"a {found['kind']} has the name {quoted(name)}; save the list again.")
    return name


def _node_state(node: Object) -> HostState:
    offered = field(node, "status", "allocatable")
    if not isinstance(offered, dict):
        raise InputError(
            f"node {_name(node)} has no status.allocatable; give the whole output of "
            "`kubectl get nodes -o json`."
        )
    return HostState(_why_unschedulable(node), _count(offered.get(GPU_RESOURCE, 0), node))


def _why_unschedulable(node: Object) -> str:
    ready = (c for c in mappings(node, "status", "conditions") if c.get("type") == "Ready")
    if not any(_text(condition, "status").lower() == "true" for condition in ready):
        return "not ready"
    if _text(node, "spec", "unschedulable").lower() == "true":
        return "cordoned"
    for taint in mappings(node, "spec", "taints"):
        key = _text(taint, "key")
        # The manifests that placer writes tolerate the usual taint of GPU nodes.
        if key != GPU_RESOURCE and taint.get("effect") != "PreferNoSchedule":
            return f"tainted {key if _LABEL.fullmatch(key) else quoted(key)}"
    return ""


def _pod_gpus(pod: Object) -> int:
    """Count a pod's GPUs as the scheduler does: init containers run in turn, but sidecars stay."""
    sidecars = starting = 0
    for container in mappings(pod, "spec", "initContainers"):
        gpus = _container_gpus(container, pod)
        starting = max(starting, sidecars + gpus)
        sidecars += gpus if container.get("restartPolicy") == "Always" else 0
    running = sum(_container_gpus(each, pod) for each in mappings(pod, "spec", "containers"))
    return max(starting, sidecars + running)


def _container_gpus(container: Object, pod: Object) -> int:
    asked = (field(container, "resources", key, GPU_RESOURCE) for key in ("requests", "limits"))
    return next((_count(value, pod) for value in asked if value is not None), 0)


def _count(value: Any, owner: Object) -> int:
    text = str(value).strip() if isinstance(value, str | int | float) else "..."
    if not (found := _COUNT.fullmatch(text)):
        raise InputError(
            f"{_name(owner)} has {quoted(text)} of {GPU_RESOURCE}; give a whole number."
        )
    return int(found[1] or found[2])
