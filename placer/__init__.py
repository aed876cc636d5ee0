"""Places the ranks of large training jobs on GPUs, and says what the network will do to them.

    import placer

    workload = placer.load_workload("llama-70b", gpus=3072)
    plan = placer.plan(workload, "rail-optimized")
    plan.save("placement")

The names in `__all__` are the public API. They load on first use, so that the command starts fast.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from placer.errors import DoesNotFitError, InputError, PlacerError
    from placer.fabric.graph import Fabric
    from placer.fabric.load import load_fabric
    from placer.fabric.placement import Placement
    from placer.measuring.fit import calibrate
    from placer.measuring.results import CalibrationResult
    from placer.parallelize.load import load_workload
    from placer.planning.evaluating import evaluate
    from placer.planning.plan import Plan, load_plan
    from placer.planning.planner import plan
    from placer.planning.queue.joint import plan_jobs
    from placer.planning.queue.joint_results import JointPlan
    from placer.planning.repairing import repair
    from placer.planning.results import Evaluation
    from placer.planning.verifying import Verification, verify
    from placer.replay.replaying import replay_history
    from placer.replay.results import Replay
    from placer.report.pages.writing import write_report
    from placer.score.records import Score
    from placer.studies.comparing import compare
    from placer.studies.comparison import Comparison
    from placer.studies.estimating import Estimate, estimate
    from placer.studies.search_results import SearchResult
    from placer.studies.searching import search
    from placer.tracing.load import load_trace
    from placer.workload.model.catalogue import load_model
    from placer.workload.model.shape import Model
    from placer.workload.readers.table import load_traffic
    from placer.workload.workload import Workload

__version__ = "0.1.0"

__all__ = [
    "CalibrationResult",
    "Comparison",
    "DoesNotFitError",
    "Estimate",
    "Evaluation",
    "Fabric",
    "InputError",
    "JointPlan",
    "Model",
    "Placement",
    "PlacerError",
    "Plan",
    "Replay",
    "Score",
    "SearchResult",
    "Verification",
    "Workload",
    "calibrate",
    "compare",
    "estimate",
    "evaluate",
    "load_fabric",
    "load_model",
    "load_plan",
    "load_trace",
    "load_traffic",
    "load_workload",
    "plan",
    "plan_jobs",
    "repair",
    "replay_history",
    "search",
    "verify",
    "write_report",
]

_HOMES = {
    "measuring.fit": ("calibrate",),
    "measuring.results": ("CalibrationResult",),
    "errors": ("DoesNotFitError", "InputError", "PlacerError"),
    "fabric.graph": ("Fabric",),
    "fabric.load": ("load_fabric",),
    "fabric.placement": ("Placement",),
    "planning.evaluating": ("evaluate",),
    "planning.queue.joint": ("plan_jobs",),
    "planning.queue.joint_results": ("JointPlan",),
    "planning.plan": ("Plan", "load_plan"),
    "planning.planner": ("plan",),
    "planning.repairing": ("repair",),
    "planning.results": ("Evaluation",),
    "planning.verifying": ("Verification", "verify"),
    "replay.replaying": ("replay_history",),
    "replay.results": ("Replay",),
    "report.pages.writing": ("write_report",),
    "score.records": ("Score",),
    "parallelize.load": ("load_workload",),
    "studies.comparing": ("compare",),
    "studies.comparison": ("Comparison",),
    "studies.estimating": ("Estimate", "estimate"),
    "studies.search_results": ("SearchResult",),
    "studies.searching": ("search",),
    "tracing.load": ("load_trace",),
    "workload.model.catalogue": ("load_model",),
    "workload.model.shape": ("Model",),
    "workload.readers.table": ("load_traffic",),
    "workload.workload": ("Workload",),
}


# Hidden from type checkers, so that they report a misspelt name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f"placer.{module}"), name)
        raise AttributeError(f"module 'placer' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
