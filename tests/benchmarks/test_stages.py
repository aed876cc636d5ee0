import numpy as np

from benchmarks import stages
from benchmarks.cases import GB


def test_the_graph_problem_costs_what_its_job_sends():
    problem = stages.graph_problem("70b-3k-empty", 1)
    # Each stage fills three leaves of its own pod. On 8 rails, its ring is cut three times, and the
    # three borders between stages cut 96 pipelines both ways, at both tiers.
    stage, replica = np.divmod(np.arange(384), 96)
    rings, borders = 4 * 3 * 87 * GB // 10, 2 * 3 * 96 * 2 * 13 * GB // 10
    assert problem.cost(4 * stage + replica // 32) == 8 * (rings + borders)


def test_a_stage_that_is_left_out_does_not_run():
    problem = stages.graph_problem("moe-2k-busy", 1)
    assert "cp-sat tiles" in stages.run(problem).stages
    assert "cp-sat tiles" not in stages.run(problem, "cp-sat tiles").stages
