"""A leaf-spine network inside a sandbox, with a namespace for each host and switch.

Cables are rate-limited and queue their packets. Each leaf hashes a TCP connection's addresses and
ports to choose its spine, as ECMP does.
"""

import itertools
import random
from dataclasses import dataclass
from pathlib import Path

import tomli_w

from benchmarks.slurm import Sandbox

_ADDRESSES_PROTOCOL_AND_PORTS = 0x37
_HASH_THESE_FIELDS = 3  # the other policies may reuse the hash of the sender's socket


@dataclass(frozen=True)
class Network:
    leaves: list[list[str]]  # the hosts under each
    spines: int
    megabits: int  # of every cable

    @property
    def hosts(self) -> list[str]:
        return [host for leaf in self.leaves for host in leaf]

    def build(self, sandbox: Sandbox, seed: int) -> None:
        """Wire the network. Host names then resolve through a private file, never through DNS."""
        folder = sandbox.folder
        names = ["127.0.0.1 localhost"]
        for at, leaf in enumerate(self.leaves):
            for port, host in enumerate(leaf):
                # PyTorch's store also looks its clients up by their IPv6 form.
                names += [f"10.{at}.{port}.2 {host}", f"::ffff:10.{at}.{port}.2 {host}-v6"]
        (folder / "hosts").write_text("\n".join(names) + "\n")
        (folder / "nsswitch.conf").write_text("passwd: files\nhosts: files\n")
        script = [
            "mkdir -p /run/netns && mount -t tmpfs none /run/netns",
            *(f"mount --bind {name} /etc/{name}" for name in ("hosts", "nsswitch.conf")),
            *self._nodes(random.Random(seed)),
            *self._cables(),
        ]
        built = sandbox.run("sh", "-ec", "\n".join(script))
        if built.returncode:
            raise RuntimeError(f"Cannot build the network: {built.stderr}")

    def _nodes(self, rng: random.Random) -> list[str]:
        switches = [f"leaf{at}" for at in range(len(self.leaves))]
        switches += [f"spine{at}" for at in range(self.spines)]
        lines = [f"ip netns add {x}; ip -n {x} link set lo up" for x in self.hosts + switches]
        for switch in switches:
            settings = {
                "ip_forward": 1,
                "conf/all/rp_filter": 0,
                "conf/default/rp_filter": 0,
                "fib_multipath_hash_policy": _HASH_THESE_FIELDS,
                "fib_multipath_hash_fields": _ADDRESSES_PROTOCOL_AND_PORTS,
                "fib_multipath_hash_seed": rng.randrange(1, 2**31),
            }
            writes = (f"echo {value} >/proc/sys/net/ipv4/{key}" for key, value in settings.items())
            lines.append(f"ip netns exec {switch} sh -ec '{'; '.join(writes)}'")
        return lines

    def _cables(self) -> list[str]:
        lines = []
        for at, hosts in enumerate(self.leaves):
            leaf = f"leaf{at}"
            for port, host in enumerate(hosts):
                lines += self._cable(host, "eth0", leaf, f"10.{at}.{port}")
                lines.append(f"ip -n {host} route add 10.0.0.0/8 via 10.{at}.{port}.1")
            uplinks = [f"172.16.{at * self.spines + spine}" for spine in range(self.spines)]
            for spine, subnet in enumerate(uplinks):
                lines += self._cable(leaf, f"up{spine}", f"spine{spine}", subnet)
                lines.append(f"ip -n spine{spine} route add 10.{at}.0.0/16 via {subnet}.2")
            next_hops = " ".join(f"nexthop via {subnet}.1" for subnet in uplinks)
            lines.append(f"ip -n {leaf} route add 10.0.0.0/8 {next_hops}")
        return lines

    def _cable(self, lower: str, port: str, upper: str, subnet: str) -> list[str]:
        queue = f"tbf rate {self.megabits}mbit burst 32k limit 4m"
        lines = [f"ip -n {lower} link add {port} type veth peer name {lower} netns {upper}"]
        for node, device, end in ((upper, lower, 1), (lower, port, 2)):
            lines += [
                f"ip -n {node} address add {subnet}.{end}/24 dev {device}",
                f"ip -n {node} link set {device} mtu 9000 up",
                f"tc -n {node} qdisc add dev {device} root {queue}",
            ]
        return lines

    def write_site_file(self, path: Path) -> None:
        """Describe the network to placer. gloo opens one connection between two ranks."""
        leaves = {f"leaf{at}": hosts for at, hosts in enumerate(self.leaves)}
        site = {
            "format": "placer-fabric",
            "version": 1,
            "host": {"gpus": 1, "nic_gbps": self.megabits / 1000},
            "network": {"qps": 1, "channels": 1},
            "switches": [{"name": "spine", "copies": self.spines}, *({"name": x} for x in leaves)],
            "links": [{"lower": x, "upper": "spine", "cables": self.spines} for x in leaves],
            "hosts": [{"names": ",".join(hosts), "leaves": [x]} for x, hosts in leaves.items()],
        }
        path.write_text(tomli_w.dumps(site))


def scattered(leaves: int, hosts_per_leaf: int, seed: int) -> list[list[str]]:
    """Deal the names node1, node2, ... to the leaves at random, as a busy scheduler would."""
    hosts = [f"node{number}" for number in range(1, leaves * hosts_per_leaf + 1)]
    random.Random(seed).shuffle(hosts)
    names = iter(hosts)
    return [list(itertools.islice(names, hosts_per_leaf)) for _ in range(leaves)]


def on_host(host: str, *command: str) -> list[str]:
    """Return the words that run a command on a host, under its name."""
    rename = ["unshare", "--uts", "sh", "-c", 'hostname "$0" && exec "$@"', host]
    return ["ip", "netns", "exec", host, *rename, *command]
