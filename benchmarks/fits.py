"""Whether placer refuses only what an exact check does: python -m benchmarks.fits"""

import sys
from collections import Counter

from tests.solve.problem.fit_cases import make_case
from tests.solve.problem.fit_trials import AGREEMENTS, plan_trial, repair_trial

CASES = 500


def main() -> int:
    cases = [make_case(seed) for seed in range(CASES)]
    plans = Counter(map(plan_trial, cases))
    print("plan:", dict(plans.most_common()), flush=True)
    repairs = Counter(filter(None, map(repair_trial, cases, range(CASES))))
    print("repair:", dict(repairs.most_common()))
    return bool((plans + repairs).keys() - AGREEMENTS)


if __name__ == "__main__":
    sys.exit(main())
