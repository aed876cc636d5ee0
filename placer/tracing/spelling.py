"""The many spellings of operations, element types, group roles and rank numbers."""

import re
from pathlib import PurePath

from placer.tracing.records import Operation

# Longer words come first: a reduce-scatter is neither a reduce nor a scatter.
OPERATIONS: dict[str, Operation] = {
    "reducescatter": "reduce_scatter",
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "alltoall": "all_to_all",
    "broadcast": "broadcast",
    "reduce": "reduce",
    "gather": "gather",
    "scatter": "scatter",
    "send": "send",
    "recv": "recv",
}
_ELEMENT_BYTES = {
    1: "bool byte char signedchar unsignedchar int8 uint8 qint8 quint8",
    2: "half bfloat16 float16 short shortint int16 uint16 unsignedshort shortunsignedint",
    4: "float float32 int int32 uint32 unsignedint complexhalf qint32",
    8: "double float64 long longint longlong int64 uint64 unsignedlong longunsignedint "
    "complexfloat complex64",
    16: "complexdouble complex128",
}
_BYTES_OF = {name: size for size, names in _ELEMENT_BYTES.items() for name in names.split()}
# What Megatron-Core and PyTorch's device meshes call their groups.
_ROLES = {
    "tp": "tensor_model_parallel_group tp tensor",
    "cp": "context_parallel_group cp",
    "pp": "pipeline_model_parallel_group pp pipeline",
    "ep": "expert_model_parallel_group ep",
    "etp": "expert_tensor_parallel_group etp",
    "dp": "data_parallel_group data_parallel_group_with_cp data_parallel_group_with_cp_ag "
    "intra_partial_data_parallel_group_with_cp inter_partial_data_parallel_group_with_cp "
    "inter_distributed_optimizer_instance_group dp dp_shard dp_replicate dp_shard_cp dp_cp fsdp",
    "expert-dp": "expert_data_parallel_group intra_partial_expert_data_parallel_group efsdp "
    "dp_shard_mod_ep",
    "embedding": "embedding_group position_embedding_group",
}
_ROLE_OF = {word: role for role, words in _ROLES.items() for word in words.split()}
_NAMED_RANK = re.compile(r"(?:rank|worker)[-_=. ]?(\d{1,7})(?!\d)", re.IGNORECASE)
_NUMBER = re.compile(r"(?<!\d)\d{1,7}(?!\d)")


def operation_of(name: str) -> Operation | None:
    """Return the operation in a name such as `nccl:_all_gather_base`, or None if it has none."""
    letters = re.sub("[^a-z]", "", name.lower())
    return next((found for word, found in OPERATIONS.items() if word in letters), None)


def element_bytes(dtype: str) -> int | None:
    """Return the bytes in an element of a type such as `BFloat16`, `c10::Half` or `long int`."""
    name = re.sub(r"c10::|torch\.|[^a-z0-9]", "", dtype.lower())
    return 1 if name.startswith(("float8", "float4")) else _BYTES_OF.get(name)


def role_of(description: str) -> str | None:
    """Return the axis that a group's description names, such as "tp" for `mesh_tp`, or None."""
    return _ROLE_OF.get(re.sub("^mesh_|_gloo$", "", description.strip().lower()))


def rank_in_name(name: str) -> int | None:
    """Return the number after "rank" or "worker" in a path, or else the last in its name."""
    path = PurePath(name)
    for part in (path.name, path.parent.name):
        if named := _NAMED_RANK.findall(part):
            return int(named[-1])
    numbers = _NUMBER.findall(path.name)
    return int(numbers[-1]) if numbers else None
