"""What Megatron-Core and PyTorch's device meshes call their groups."""

import re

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


def role_of(description: str) -> str | None:
    """`mesh_tp` is "tp". None for groups that mix axes, and for unknown words."""
    return _ROLE_OF.get(re.sub("^mesh_|_gloo$", "", description.strip().lower()))
