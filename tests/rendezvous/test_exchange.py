"""Rounds among hosts that are threads, on a store that is a dict."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from placer.rendezvous.exchange import Member, OrderingRound, wait_for_first_host
from placer.rendezvous.facts import HostFacts
from placer.rendezvous.host import Host
from placer.rendezvous.planner import HostOrder


class DictStore:
    def __init__(self):
        self.values, self.lock = {}, threading.Lock()

    def set(self, key, value):
        self.values[key] = value.encode()

    def get(self, key):
        return self.values[key]

    def multi_get(self, keys):
        return [self.values[key] for key in keys]

    def add(self, key, amount):
        with self.lock:
            self.values[key] = self.values.get(key, 0) + amount
            return self.values[key]

    def check(self, keys):
        return all(key in self.values for key in keys)

    def compare_set(self, key, expected, desired):
        assert expected == ""
        return self.values.setdefault(key, desired.encode())


def together(count, act):
    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(act, range(count)))


def play(readiness, decide, seconds=60):
    store, deadline = DictStore(), time.monotonic() + seconds

    def one(rank):
        own = Member(HostFacts(f"n{rank}"))
        round_ = OrderingRound(store, rank, len(readiness), deadline)
        return round_.take_part(own, readiness[rank], lambda *asked: decide(rank, *asked)).order

    return together(len(readiness), one)


@pytest.mark.parametrize("seed", range(12))
def test_one_of_the_readiest_hosts_decides_for_all(seed):
    rng, kinds, leaders = random.Random(seed), ["started", "able", "unable"], []
    readiness = rng.choices(kinds[seed % 3 :], k=6)

    def decide(rank, members, _):
        leaders.append(rank)
        return HostOrder([5, 4, 3, 2, 1, 0], " ".join(x.facts.name for x in members))

    assert play(readiness, decide) == [([5, 4, 3, 2, 1, 0], "n0 n1 n2 n3 n4 n5")] * 6
    assert [readiness[rank] for rank in leaders] == [min(readiness, key=kinds.index)]


def test_a_leader_that_answers_too_late_follows_the_others(monkeypatch):
    monkeypatch.setattr("placer.rendezvous.exchange._GRACE_SECONDS", 0)
    store = DictStore()

    def late(*_):
        while not store.check(["placer/decision"]):
            time.sleep(0.01)
        return HostOrder([1, 0], "too late")

    def one(rank):
        round_ = OrderingRound(store, rank, 2, time.monotonic() + (0.2, 60)[rank])
        return round_.take_part(Member(HostFacts("n")), ("unable", "able")[rank], late).order

    first, second = together(2, one)
    assert first == second
    assert first.hosts == [0, 1]


def test_a_bug_in_the_leader_leaves_the_order_alone():
    for order in play(["able"] * 3, lambda *_: 1 / 0):
        assert order.hosts == [0, 1, 2]
        assert "ZeroDivisionError" in order.message


def host(name, leaf, tmp_path):
    variables = {"SLURM_TOPOLOGY_ADDR": f"top.{leaf}.{name}", "PATH": ""}
    return Host(variables | {"PLACER_PLAN_FLAGS": f"--out {tmp_path}"}, [], 8, is_static=False)


def meet(hosts):
    """Returns the names by new rank. c10d numbers the hosts by name."""
    names, store = sorted(hosts), DictStore()
    ranks = together(len(names), lambda at: hosts[names[at]].take_rank(store, at, len(names))[0])
    return [name for _, name in sorted(zip(ranks, names, strict=True))]


@pytest.fixture
def no_planner(monkeypatch):
    monkeypatch.setattr("placer.rendezvous.host.find_program", lambda _: [])


def test_without_a_planner_each_leaf_stays_together(no_planner, tmp_path, capsys):
    leaves = {"n1": "b", "n2": "a", "n10": "a", "n11": "b"}
    order = meet({name: host(name, leaf, tmp_path) for name, leaf in leaves.items()})
    assert order == ["n1", "n11", "n2", "n10"]
    assert capsys.readouterr().err.count("placer: grouped 4 hosts by switch") == 1


def test_a_stuck_leader_goes_on_with_the_others_and_records_their_order(tmp_path, monkeypatch):
    monkeypatch.setattr("placer.rendezvous.exchange._GRACE_SECONDS", 0)
    store, is_planning, is_over = DictStore(), threading.Event(), threading.Event()

    def stuck(*_):
        is_planning.set()
        is_over.wait(60)
        return HostOrder([1, 0], "too late")

    def one(rank):
        flags = f"--out {tmp_path} --time-limit {(600, 0.3)[rank]}"
        variables = {"PLACER_HOST": f"n{rank}", "PLACER_PLAN_FLAGS": flags, "PATH": ""}
        return Host(variables, [], 8, is_static=False).take_rank(store, rank, 2)[0]

    def check(keys):
        # The impatient host gives up only once the leader is at work.
        is_planning.wait(60)
        return DictStore.check(store, keys)

    store.check = check
    monkeypatch.setattr(Host, "_planned", stuck)
    assert together(2, one) == [0, 1]
    is_over.set()
    (note,) = tmp_path.glob("*/launch.txt")
    assert note.read_text().splitlines()[1:] == ["n0", "n1"]
    assert "no plan came" in note.read_text()


@pytest.mark.parametrize("key", ["placer/host/0", "torchelastic/role_info/0"])
def test_a_static_host_waits_for_rank_0_with_or_without_the_plug_in(key):
    store, looks = DictStore(), []

    def check(keys):
        looks.append(keys)
        return len(looks) > 4 and keys == [key]

    store.check = check
    wait_for_first_host(store, 2, 60)
    assert 4 < len(looks) < 7


@pytest.mark.parametrize("seed", range(4))
def test_survivors_never_move_and_a_newcomer_joins_its_own_leaf(no_planner, tmp_path, seed):
    rng = random.Random(seed)
    leaves = {f"n{at}": "abc"[at % 3] for at in range(9)}
    hosts = {name: host(name, leaf, tmp_path) for name, leaf in leaves.items()}
    order = meet(hosts)
    for restart in range(3):
        # The middle host of two leaves is lost, and names say nothing of where newcomers are.
        for rank in rng.sample([1, 4, 7], 2):
            name, leaf = f"m{rng.randrange(10**6)}-{restart}", "abc"[rank // 3]
            del hosts[order[rank]]
            hosts[name], order[rank] = host(name, leaf, tmp_path), name
        assert meet(hosts) == order


def test_a_job_that_shrinks_and_grows_gets_its_ranks_back(no_planner, tmp_path):
    hosts = {f"n{at}": host(f"n{at}", "ab"[at % 2], tmp_path) for at in range(6)}
    assert meet(hosts) == ["n0", "n2", "n4", "n1", "n3", "n5"]
    del hosts["n0"]
    assert meet(hosts) == ["n1", "n3", "n5", "n2", "n4"]
    hosts["n6"] = host("n6", "a", tmp_path)
    assert meet(hosts) == ["n6", "n2", "n4", "n1", "n3", "n5"]
