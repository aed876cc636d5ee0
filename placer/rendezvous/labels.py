"""The Kubernetes labels that say where a node is."""

OCI_ISLAND = "oci.oraclecloud.com/rdma.hpc_island_id"
_DOWNWARD = range(7, -1, -1)

# Each provider's keys, widest first.
SWITCH_KEYS = (
    [f"fabric.topograph.run/tier-{tier}" for tier in _DOWNWARD],
    [f"network.topology.nvidia.com/tier-{tier}" for tier in _DOWNWARD],
    [f"network.topology.nvidia.com/{x}" for x in ("datacenter", "core", "spine", "block", "leaf")],
    [f"cloud.google.com/gce-topology-{part}" for part in ("block", "subblock")],
    [f"topology.k8s.aws/network-node-layer-{layer}" for layer in range(1, 5)],
    [OCI_ISLAND, *(f"oci.oraclecloud.com/rdma.{x}_block_id" for x in ("network", "local"))],
)
# The narrowest first: a clique is the part of an NVLink domain that can really talk.
DOMAIN_KEYS = (
    "nvidia.com/gpu.clique",
    "accelerator.topograph.run/domain",
    "network.topology.nvidia.com/accelerator",
)
