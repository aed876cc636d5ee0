"""What a rank's variables are, when the user or Slurm has already set some."""

import base64

import pytest

import placer
from placer.launch.binding import bind_script
from placer.launch.environment import nccl_env, nccl_variables, relay_warnings
from tests.builders import fabric, on_hosts, table
from tests.launch.plans import one_leaf, shell, write

SLOTS = [("n1", (3, 2)), ("n2", (0, 1))]
TASK = {"SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_STEP_NUM_TASKS": "4"}
GPUS = "CUDA_VISIBLE_DEVICES"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    site = one_leaf("n[1-2]", gpus=4, nics=2, nic_names=["mlx5_0", "mlx5_1"], socket_ifname="bond0")
    return write(SLOTS, tmp_path_factory.mktemp("plan"), fabric=site)


def in_rank(folder, name, host="n1", /, **variables):
    variables = TASK | variables
    return shell("sh", folder / "rank.sh", "slurm", "printenv", name, PLACER_HOST=host, **variables)


@pytest.mark.parametrize(
    ("name", "ours", "theirs"),
    [
        ("NCCL_IB_QPS_PER_CONNECTION", "4", "2"),
        ("NCCL_IB_HCA", "=mlx5_0,mlx5_1", "^mlx5_9"),
        ("NCCL_SOCKET_IFNAME", "bond0", ""),
        ("CUDA_DEVICE_ORDER", "PCI_BUS_ID", "FASTEST_FIRST"),
    ],
)
def test_an_exported_variable_survives_and_rank_0_names_both_values(folder, name, ours, theirs):
    unset, own = in_rank(folder, name), in_rank(folder, name, **{name: theirs})
    assert (unset.stdout, unset.stderr) == (f"{ours}\n", "")
    assert own.stdout == f"{theirs}\n"
    assert own.stderr == f"placer: Keeping your {name}={theirs}; the plan assumes {ours}.\n"
    assert in_rank(folder, name, SLURM_PROCID="1", **{name: theirs}).stderr == ""


@pytest.mark.parametrize(
    ("visible", "more", "expected"),
    [
        ("0,1,2,3", {}, "3,2,0,1"),
        ("2,3", {}, "3,2"),
        ("3,2", {}, "3,2"),
        ("0,1", {"SLURM_STEP_GPUS": "2,3"}, "1,0"),
        ("GPU-a,GPU-b", {"SLURM_STEP_GPUS": "2,3"}, "GPU-b,GPU-a"),
        ("2", {"SLURM_LOCALID": "1"}, "2"),
        ("2", {}, None),
        ("0,1", {}, None),
        ("1,0,3,2", {}, None),
        ("GPU-a,GPU-b", {}, None),
        ("", {}, None),
    ],
)
def test_visible_gpus_are_reordered_or_the_rank_stops(folder, visible, more, expected):
    run = in_rank(folder, GPUS, **{GPUS: visible}, **more)
    if expected:
        assert (run.stdout, run.stderr) == (f"{expected}\n", "")
    else:
        assert (run.returncode, run.stdout) == (2, "")
        assert f"{GPUS} is '{visible}' on n1, but the plan has GPUs 3,2" in run.stderr


@pytest.mark.parametrize(
    ("visible", "is_named"), [("0,1", False), ("0,1,2,3", False), ("2,3", True)]
)
def test_a_host_in_the_usual_order_keeps_any_list(folder, visible, is_named):
    run = in_rank(folder, GPUS, "n2", **{GPUS: visible})
    assert (run.stdout, visible in run.stderr) == (f"{visible}\n", is_named)


def test_the_list_that_deepspeed_made_is_not_taken_for_the_users(folder):
    command = base64.b64encode(f"printenv {GPUS}".encode()).decode()
    run = shell("sh", folder / "rank.sh", "deepspeed", command, PLACER_HOST="n1", **{GPUS: "0,1"})
    assert run.stdout == "3,2\n"


@pytest.fixture
def lame(tmp_path):
    """Runs bind.sh where NIC mlx5_1 of the host Lame is down."""
    site = fabric(
        host={"gpus": 2, "nic_names": ["mlx5_1:1", "mlx5_10:1"]},
        switches=[{"name": "leaf"}],
        hosts=[
            {"names": "Lame", "leaves": ["leaf"], "down_nics": [0]},
            {"names": "well", "leaves": ["leaf"]},
        ],
    )
    placement = on_hosts(site, [0, 1], per_host=2)
    script = bind_script(placement).replace("/sys/class/infiniband", "devices")
    (tmp_path / "bind.sh").write_text(script)
    (tmp_path / "nccl.env").write_text(nccl_env(placement))
    line = ". ./nccl.env; sh bind.sh printenv NCCL_IB_HCA"
    return lambda host, **own: shell("sh", "-c", line, cwd=tmp_path, PLACER_HOST=host, **own)


def test_the_plans_own_list_loses_a_dead_nic_on_that_host_alone_in_any_letter_case(lame):
    assert lame("lAME").stdout == "=mlx5_10:1\n"
    assert lame("well").stdout == "=mlx5_1:1,mlx5_10:1\n"


@pytest.mark.parametrize(
    ("own", "has_dead"),
    [
        ("=mlx5_1:1,mlx5_10:1", True),
        ("mlx5", True),
        ("", True),
        ("^=mlx5_10", True),
        ("mlx5_10", False),
        ("=mlx5", False),
        ("mlx5_1:2", False),
        ("^=mlx5_1", False),
    ],
)
def test_the_users_list_is_kept_unless_it_has_the_dead_nic(lame, own, has_dead):
    run = lame("Lame", NCCL_IB_HCA=own)
    assert (run.returncode, run.stdout) == ((2, "") if has_dead else (0, f"{own}\n"))
    assert ("includes mlx5_1:1" in run.stderr) == has_dead


@pytest.mark.parametrize(("state", "status"), [("1: DOWN", 0), ("4: ACTIVE", 2)])
def test_a_port_that_nccl_skips_by_itself_stops_nothing(lame, tmp_path, state, status):
    port = tmp_path / "devices/mlx5_1/ports/1"
    port.mkdir(parents=True)
    (port / "state").write_text(f"{state}\n")
    assert lame("Lame", NCCL_IB_HCA="mlx5").returncode == status


@pytest.mark.parametrize(
    ("preset", "hosts", "value"),
    [
        ("rail-only", [0, 1], "0"),
        ("rail-only", [0], None),
        ("rail-optimized", [0, 1], None),
        ("fat-tree", [0, 1], None),
    ],
)
def test_rings_keep_their_rail_where_rails_do_not_meet(preset, hosts, value):
    placement = on_hosts(placer.load_fabric(preset, hosts=64), hosts, per_host=8)
    assert nccl_variables(placement).get("NCCL_CROSS_NIC") == value


@pytest.mark.parametrize(("peer", "count"), [(8, 0), (9, 1)])
def test_a_score_that_relays_beyond_nccl_says_so(peer, count):
    placement = on_hosts(placer.load_fabric("rail-only", hosts=64), [0, 1], per_host=8)
    warnings = relay_warnings(table([(0, peer, 1), (7, 15, 1)]), placement)
    assert ["no route" in warning for warning in warnings] == [True] * count


@pytest.mark.parametrize("name", ["host", "here", "launcher", "order"])
def test_a_variable_that_shares_a_name_with_a_scripts_own_survives(folder, name):
    assert in_rank(folder, name, **{name: "a 'b", GPUS: "2,3"}).stdout == "a 'b\n"
