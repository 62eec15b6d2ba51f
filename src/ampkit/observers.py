"""Show a running solver to its user, through a callback or a progress bar."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

from ampkit.compute import elementwise as ew
from ampkit.compute.types import Array
from ampkit.operators.base import grid
from ampkit.preparation import Prepared
from ampkit.results import Iterate
from ampkit.solvers.state import Estimate

Observer = Callable[[int, Array, Estimate], None]


@contextmanager
def observer(
    prepared: Prepared, callback: Callable[[Iterate], object] | None, progress: bool
) -> Iterator[Observer | None]:
    if callback is None and not progress:
        yield None
        return
    problem = prepared.problem
    dtype = problem.z_dtype if problem.prior.is_complex else problem.power.dtype
    x = np.empty((len(prepared.unit), *grid(prepared.operator.input_shape)), dtype)
    mse = np.empty_like(prepared.unit)

    def observe(iteration: int, running: Array, estimate: Estimate) -> None:
        mse[running] = ew.average(estimate.var) * prepared.unit[running] ** 2
        if progress:
            text = f"iteration {iteration}, predicted mse {mse.mean():.2e}"
            bar.update(task, description=text)
        if callback is not None:
            x[running] = estimate.x
            callback(Iterate(iteration, prepared.signal(x), prepared.each(mse.copy())))

    with ExitStack() as stack:
        if progress:
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TimeElapsedColumn

            # The number of iterations is not known beforehand, so the bar pulses.
            columns = (BarColumn(), "{task.description}", TimeElapsedColumn())
            bar = stack.enter_context(Progress(*columns, console=Console(stderr=True)))
            task = bar.add_task("starting", total=None)
        yield observe
        if progress:
            bar.update(task, total=1, completed=1)
