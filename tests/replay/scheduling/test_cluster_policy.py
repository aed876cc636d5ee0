import pytest

from placer.errors import InputError
from placer.replay.scheduling.cluster_policy import ClusterPolicy, load_cluster_policy
from tests.docs.pages import blocks


@pytest.fixture
def load(tmp_path):
    def read(text):
        (tmp_path / "policy.toml").write_text(text)
        return load_cluster_policy(tmp_path / "policy.toml")

    return read


def test_the_documented_example_loads(load):
    policy = load(blocks("docs/tasks/replay.md", "toml")[1])
    assert [(quota.name, quota.parent, quota.max) for quota in policy.quotas] == [
        ("research", "", 768),
        ("vision", "research", None),
        ("product", "", None),
    ]
    assert [policy.bandwidth_weight(priority) for priority in (99, 100)] == [1, 4]


def test_a_version_alone_gives_the_defaults(load):
    assert load("version = 1") == ClusterPolicy()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("version = 2", "reads up to version 1"),
        ("[queue]\nbackfil = true", "'queue.backfil' is not a known key"),
        ("[checkpoints]\nsave_seconds = -1", "checkpoints.save_seconds is '-1'"),
        ("[failures]\nmtbf_hours = true", "failures.mtbf_hours is 'true'"),
        ('quotas = [{name="a", min=9, max=8}]', "min 9 and max 8"),
        ('quotas = [{name="a"}, {name="a"}]', "listed twice"),
        ('quotas = [{name="team"}, {name="a", parent="teams"}]', "did you mean team"),
        ('quotas = [{name="a", parent="b"}, {name="b", parent="a"}]', "form a loop"),
        ('quotas = [{name="a"}, {name="b", parent="a", min=1}]', "children's add up to 1"),
        ("bandwidth = [{priority=1, weight=2}, {priority=1, weight=3}]", "one priority"),
        ('unlisted_quotas = "reject"', "would reject every job"),
    ],
)
def test_mistakes_are_named(load, text, message):
    with pytest.raises(InputError, match=f"policy.toml.*{message}"):
        load(text)
