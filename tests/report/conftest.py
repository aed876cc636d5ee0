from dataclasses import replace

import pytest

import placer
from tests import builders
from tests.builders import GB

# Two stages of two ranks: a DP ring in each stage, and pipelines that send less.
ROWS = [
    *((a, b, 8 * GB, "dp") for a, b in [(0, 1), (1, 0), (2, 3), (3, 2)]),
    (0, 2, 3 * GB, "pp"),
    (2, 0, 1 * GB, "pp"),
    (1, 3, 3 * GB, "pp"),
]


@pytest.fixture(scope="session")
def small_plan():
    """Leaves (h0 h1 h2) (h3 h4) in pod 0 and (h5 h6) in pod 1, of one GPU each; h0 and h6 are busy.

    So only h1 to h4 fit in a pod, and each ring takes a leaf.
    """
    fabric, _ = builders.tree([[3, 2], [2]], spines=2)
    free = fabric.free.copy()
    free[[0, 6]] = False
    return placer.plan(builders.table(ROWS), replace(fabric, free=free), objective="bytes")
