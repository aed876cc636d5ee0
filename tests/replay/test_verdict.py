import pytest

from placer.replay.verdict import verdict
from tests.replay.test_metrics import H, done, rejected


def lone(wait=0, lost=0):
    """One job of 1,000 s on one GPU."""
    return [done(0, 1000, 1, wait, placement_seconds=lost)]


@pytest.mark.parametrize(
    ("ours", "decision"),
    [
        # The leanest of the others holds its GPU for 1,100 s, and the quickest ends after 1,200.
        (lone(100, 100), "Keep your scheduler: placer ties"),
        (lone(113, 110), "Keep your scheduler: placer ties"),
        (lone(1084, 100), "placer is worse here, as jobs take 82% longer on average than under b."),
        (lone(0, 210), "placer is worse here, as jobs hold 10% more GPU-hours than under a."),
        (lone(155, 45), "Use placer: jobs hold 5% fewer GPU-hours than under a."),
        (lone(40, 100), "Use placer: jobs take 5% less time on average than under b."),
        (lone(800), "9% fewer GPU-hours than under a, but jobs take 50% longer"),
        ([rejected()], "no job completed under every policy"),
    ],
)
def test_the_decision_is_against_the_best_other_policy(ours, decision):
    assert decision in verdict({"placer": ours, "a": lone(500, 100), "b": lone(0, 200)}).decision


def test_policies_are_ranked_with_their_waits_and_ties_share_a_place():
    runs = {"placer": lone(800), "a": lone(212), "b": lone(200), "c": lone(230)}
    assert str(verdict(runs)).endswith(
        "in minutes: 1. b 20 (3.33); 1. a 20.2 (3.53); 3. c 20.5 (3.83); 4. placer 30 (13.3)."
    )
    del runs["placer"]
    assert [each.policy for each in verdict(runs).ranking] == ["b", "a", "c"]


def test_a_tie_with_the_best_names_the_policies_that_placer_does_beat():
    runs = {"placer": lone(), "level": lone(10), "slow": lone(0, 50)}
    assert verdict(runs).reasons == ("placer does beat slow.",)


def test_random_is_never_the_rival():
    runs = {"placer": lone(500), "random": lone()}
    assert str(verdict(runs)).startswith("There is no verdict")
    assert "random" not in str(verdict(runs | {"other": lone(500)}))


def test_a_gap_is_put_down_to_speed_or_to_who_waits():
    assert "jobs' speed" in str(verdict({"placer": lone(), "other": lone(10, 90)}))
    # Two small jobs wait 900 s each, or the large one waits 300.
    ours, other = (
        [done(0, 100, 1, small), done(0, 100, 1, small), done(0, 100, 64, large)]
        for small, large in ((900, 0), (0, 300))
    )
    found = str(verdict({"placer": ours, "other": other}))
    assert "is waiting" in found
    assert "Under other small jobs start sooner at the cost of large ones" in found


def test_rejecting_a_long_job_is_no_gain():
    runs = {"placer": [done(0, H, 1), rejected()], "other": [done(0, H, 1), done(0, 9 * H, 99)]}
    assert verdict(runs).decision.startswith("Keep your scheduler")
    assert "the 1 job that all of them completed" in str(verdict(runs))
