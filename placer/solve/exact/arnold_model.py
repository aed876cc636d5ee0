"""Arnold's integer program (arXiv 2509.15940, section 5.2), for the baseline of that name."""

import numpy as np
from ortools.sat.python import cp_model

from placer.arrays import Ints
from placer.solve.control import SearchControl
from placer.solve.exact import cp_sat

_WORK = 0.1


def improve_shares(start: Ints, free: Ints, alpha_tenths: int, control: SearchControl) -> Ints:
    """Solve the paper's program, merely counting the groups that are not split.

    Shifting hosts round a cycle of groups and minipods removes a share and adds none, so some
    optimum has no cycle and splits fewer groups than there are minipods.
    """
    groups, pods, size = len(start), len(free), int(start[0].sum())
    counted = groups - min(groups, pods - 1)
    model = cp_model.CpModel()

    def variable(most: int, hint: int) -> cp_model.IntVar:
        made = model.new_int_var(0, int(most), "")
        model.add_hint(made, int(hint))
        return made

    used = [variable(1, hosts > 0) for hosts in start.sum(axis=0)]
    whole = [variable(free[j] // size, start[:counted, j].sum() // size) for j in range(pods)]
    most = np.minimum(free, size).tolist()
    share = [[variable(most[j], row[j]) for j in range(pods)] for row in start[counted:]]
    widest = variable(pods, np.count_nonzero(start, axis=1).max())
    model.add(sum(whole) == counted)
    for row, hints in zip(share, start[counted:], strict=True):
        touches = [variable(1, hint > 0) for hint in hints]
        model.add(sum(row) == size)
        model.add(sum(touches) <= widest)
        for j in range(pods):
            model.add(row[j] <= most[j] * touches[j])
    for j in range(pods):
        model.add(size * whole[j] + sum(row[j] for row in share) <= int(free[j]) * used[j])
    model.minimize(alpha_tenths * sum(used) + (10 - alpha_tenths) * widest)
    if not (answer := cp_sat.solve("arnold", model, _WORK, control, presolve=False)).is_found:
        return start
    value = answer.solver.value
    unsplit = np.repeat(size * np.eye(pods, dtype=np.int64), [value(x) for x in whole], axis=0)
    return np.vstack([unsplit, [[value(x) for x in row] for row in share]])
