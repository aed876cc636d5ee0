import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from placer.report.pages.comparison import is_beaten
from placer.report.pages.drawing.cells import ramp
from placer.report.pages.drawing.svg import linear_axis, log_axis
from placer.report.pages.replay import interval_means

sizes = st.floats(1e-6, 1e12)


def test_ticks_are_round():
    assert linear_axis("", 0, 3565).labels == ["0", "1,000", "2,000", "3,000", "4,000"]
    assert linear_axis("", 1, 1.1).labels == ["1.00", "1.02", "1.04", "1.06", "1.08", "1.10"]
    assert linear_axis("", 0, 0.3, least_step=1).labels == ["0", "1"]
    assert log_axis("", 0.3, 7).labels == ["0.2", "0.5", "1", "2", "5", "10"]


@given(sizes, st.floats(1.001, 1e6), st.sampled_from([linear_axis, log_axis]))
def test_an_axis_covers_its_range_and_labels_its_ticks_truly(low, ratio, make):
    axis = make("", low, low * ratio)
    assert -1e-6 <= axis.share(low) < axis.share(low * ratio) <= 1 + 1e-6
    assert 2 <= len(axis.ticks) <= 11
    assert [float(x.replace(",", "")) for x in axis.labels] == pytest.approx(axis.ticks, rel=1e-9)


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 99)), min_size=1), st.integers(1, 5))
def test_a_mean_over_time_equals_that_of_its_seconds(steps, width):
    """Each step lasts so many seconds, some none; the last value holds for ever."""
    lasts, values = np.array(steps, dtype=float).T
    by_second = [value for last, value in steps for _ in range(last)] + [values[-1]] * 60
    found = interval_means(np.cumsum(lasts) - lasts, values, np.arange(11.0) * width)
    assert found == pytest.approx(np.reshape(by_second[: 10 * width], (10, -1)).mean(axis=1))


def test_the_ramp_only_gets_lighter():
    def luminance(colour):
        channels = np.array(list(bytes.fromhex(colour[1:]))) / 255
        return ((channels + 0.055) / 1.055) ** 2.4 @ [0.2126, 0.7152, 0.0722]

    assert all(luminance(a) < luminance(b) for a, b in itertools.pairwise(ramp(16)))


def test_a_fabric_is_beaten_only_by_one_with_its_gpu_that_is_no_worse():
    def fabric(seconds, dollars, gpu="H100"):
        score = SimpleNamespace(seconds=seconds, ecmp=SimpleNamespace(comm_seconds_error=0.01))
        plan = SimpleNamespace(score=score)
        return SimpleNamespace(seconds=seconds, dollars=dollars, gpu=gpu, plan=plan)

    field = {
        "fast": fabric(2.01, 100),
        "ties with fast, dearer": fabric(2, 101),
        "cheap": fabric(3, 50),
        "as cheap, slower": fabric(4, 50),
        "other GPU": fabric(1, 10, "B200"),
    }
    beaten = [name for name, each in field.items() if is_beaten(each, list(field.values()))]
    assert beaten == ["ties with fast, dearer", "as cheap, slower"]
