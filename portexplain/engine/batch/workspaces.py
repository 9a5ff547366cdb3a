"""The solver buffers that a thread reuses from one period and batch to the next."""

from typing import NamedTuple

from portexplain.engine.batch.period import Period
from portexplain.engine.solvers.dual_newton.workspace import DualWorkspace, allocate_dual_workspace
from portexplain.engine.solvers.program import Program, Workspace, allocate_workspace
from portexplain.engine.solvers.reduction import Reduction, allocate_reduction


class Buffers(NamedTuple):
    """The leading arguments of `plan_trades`, in order."""

    source: Program
    reduction: Reduction
    program: Program
    work: Workspace
    dual: DualWorkspace


class Workspaces:
    """One thread's buffers by width, each replaced when a program has another layout."""

    def __init__(self) -> None:
        self._latest: dict[tuple[bool, int], tuple[tuple[object, ...], Buffers]] = {}

    def get_buffers(self, period: Period, width: int, for_charges: bool = False) -> Buffers:
        """Return the buffers for `width` stocks of the period's program, or of its charges."""
        source = period.charges if for_charges else period.program
        is_reduced = width < len(source.tradable)
        layout = (
            source.kind_starts.tobytes(),
            source.atoms["factor_count"].tobytes(),
            len(source.functions),
            (len(source.vectors), len(source.matrices)) if is_reduced else None,
        )
        known_layout, buffers = self._latest.get((for_charges, width), (None, None))
        if buffers is None or known_layout != layout:
            program, reduction = allocate_reduction(source, width if is_reduced else 0)
            sized_program = program if is_reduced else source
            horizon = 1 if for_charges else period.horizon
            work = allocate_workspace(sized_program, horizon)
            dual = allocate_dual_workspace(sized_program, horizon)
            buffers = Buffers(program, reduction, program, work, dual)
            self._latest[for_charges, width] = layout, buffers
        if not is_reduced:
            return Buffers(source, buffers.reduction, source, buffers.work, buffers.dual)
        program = buffers.program._replace(atoms=source.atoms, functions=source.functions)
        reduction = buffers.reduction._replace(holdings=period.buy_and_hold.holdings)
        return Buffers(source, reduction, program, buffers.work, buffers.dual)
