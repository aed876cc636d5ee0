import os
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from placer import InputError
from placer.fabric.state.hostlist import compress, expand, expand_hosts, natural_key

CASES = {
    "n1": "n1",
    "n[13,5,5]": "n13 n5 n5",
    "a[008-10]": "a008 a009 a010",
    "a[8-011]": "a8 a9 a10 a11",
    "a[98-101]": "a98 a99 a100 a101",
    "a1,a01 b[1-2]": "a1 a01 b1 b2",
    "r[1-2]n[01-02]": "r1n01 r1n02 r2n01 r2n02",
    "[1-2]": "1 2",
}
NAMES = st.lists(
    st.tuples(
        st.sampled_from(["n", "n", "r1n", ""]),
        st.text("0189", min_size=1, max_size=3),
        st.sampled_from(["", "", "", ".ib"]),
    ).map("".join)
)


@pytest.mark.parametrize(("hostlist", "names"), [*CASES.items(), ("a[1-2]-ib", "a1-ib a2-ib")])
def test_expansion(hostlist, names):
    assert expand(hostlist) == names.split()


@pytest.mark.parametrize(
    "hostlist",
    ["n[3-1]", "n[1-9:2]", "n[a-c]", "n[1-2", "n1]", "n[[1]]", "n[]", "n[1,]", "$(x)", "-n", "a;b"],
)
def test_malformed_lists_are_refused(hostlist):
    with pytest.raises(InputError):
        expand_hosts(hostlist)


@pytest.mark.parametrize("hostlist", ["n[0-999999999999]", "n[1-1000][1-1000][1-2]", "[1-9]" * 300])
def test_huge_lists_are_refused_without_being_expanded(hostlist):
    with pytest.raises(InputError, match=r"past the limit|longer than"):
        expand(hostlist)


@given(NAMES)
def test_compression_keeps_names_order_and_repeats(names):
    assert expand(compress(names)) == names


@given(st.integers(0, 1200), st.integers(1, 200), st.integers(1, 5))
def test_a_run_compresses_to_one_range(first, more, width):
    names = [f"n{number:0{width}}" for number in range(first, first + more + 1)]
    assert compress(names) == f"n[{names[0][1:]}-{names[-1][1:]}]"


def test_numbers_sort_by_value():
    assert sorted(["n10", "n2", "m3", "7"], key=natural_key) == ["7", "m3", "n2", "n10"]


def test_slurm_expands_lists_the_same_way(needs, tmp_path):
    needs(shutil.which("scontrol"), "Slurm's scontrol")
    # Without a configuration, scontrol would look for a controller.
    config = tmp_path / "slurm.conf"
    config.write_text("ClusterName=t\nSlurmctldHost=localhost(127.0.0.1)\nSlurmctldPort=17999\n")
    awkward = ["n9", "n10", "n011", "n012", "n099", "n100", "n7", "x.ib", "r1n1", "r1n2"]
    for hostlist, names in [*CASES.items(), (compress(awkward), " ".join(awkward))]:
        shown = subprocess.check_output(
            ["scontrol", "show", "hostnames", hostlist],
            env=os.environ | {"SLURM_CONF": str(config)},
            text=True,
        )
        assert shown.split() == names.split()
