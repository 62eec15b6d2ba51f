"""Belief propagation with a Gaussian message on each non-zero of A, for Gaussian noise.

GAMP takes each entry's part in a row to be small. With few non-zeros it is not, so here it is
taken out exactly. Rows are visited in turn, which also makes a mean of A harmless, as in Manoel,
Krzakala, Tramel and Zdeborová, "Swept approximate message passing for sparse estimation".
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ampkit.channels import Channel
from ampkit.compute import elementwise as ew
from ampkit.compute.jit import compiler
from ampkit.compute.jit.fusion import fuse
from ampkit.compute.process import threads
from ampkit.compute.types import Array, Operand
from ampkit.operators.matrices.random_sparse import RandomSparse
from ampkit.solvers.residuals import Averages, output_step
from ampkit.solvers.state import Belief, Message, Readings

_STEP = 0.7  # the weight on a new message
# A belief with two modes can be less sure than one row's message, and then has no Gaussian cavity.
_LEAST_CAVITY_SHARE = 0.7

# `x` and `var` follow the rows as if the prior were Gaussian. Indices are unsigned, for speed.
_KERNEL = f"""
def kernel(first, last, starts, columns, values, y, noise, x, var, old_fields, old_precisions,
           fields, precisions, field, precision, z, z_var, means, variances):
    for b in range(uint64(first), uint64(last)):
        for i in range(uint64(y.shape[1])):
            start, end = uint64(starts[i]), uint64(starts[i + uint64(1)])
            total, spread = 0.0 * y[b, i], 0.0
            for e in range(start, end):
                j, a, old = uint64(columns[e]), values[e], old_precisions[b, e]
                cavity = var[b, j] / max(1 - var[b, j] * old, {_LEAST_CAVITY_SHARE})
                mean = a * (x[b, j] + cavity * (old * x[b, j] - old_fields[b, e]))
                cavity *= (a * a.conjugate()).real
                means[e - start], variances[e - start] = mean, cavity
                total, spread = total + mean, spread + cavity
            z[b, i], z_var[b, i] = total, spread
            misfit, own_noise = y[b, i] - total, noise[b, i]
            for e in range(start, end):
                j, a, old = uint64(columns[e]), values[e], old_precisions[b, e]
                old_field, mean, old_var = old_fields[b, e], x[b, j], var[b, j]
                step = {_STEP} if old > 0 else 1.0
                weight = a.conjugate() * (1 / (own_noise + (spread - variances[e - start])))
                gain = step * ((weight * a).real - old)
                pull = step * (weight * (misfit + means[e - start]) - old_field)
                new_var = old_var / max(1 + old_var * gain, 1.0)
                x[b, j], var[b, j] = mean + new_var * (pull - gain * mean), new_var
                fields[b, e], precisions[b, e] = old_field + pull, old + gain
                field[b, j] += old_field + pull
                precision[b, j] += old + gain
"""


@dataclass(frozen=True)
class EdgeMessage(Message):
    """With the part that came along each non-zero."""

    fields: Array
    precisions: Array

    signed = ("field", "fields")


def silent(A: RandomSparse, batch: int, dtype: Any) -> EdgeMessage:
    sizes, kinds = (A.shape[1], A.matrix.nnz), (dtype, np.finfo(dtype).dtype)
    return EdgeMessage(*(np.zeros((batch, 1, size), kind) for size in sizes for kind in kinds))


def cross(
    A: RandomSparse,
    belief: Belief,
    last: EdgeMessage,
    channel: Channel,
    readings: Readings,
    slack: Operand,
) -> tuple[EdgeMessage, Averages]:
    """One pass over the rows."""
    matrix, batch, (n, d) = A.matrix, len(belief.x), A.shape
    kinds = last.fields.dtype, last.precisions.dtype

    def filled(values: Operand, size: int, kind: Any) -> Array:
        return np.full((batch, 1, size), values, kind)

    noise = readings.channel(channel).var + slack
    noise = noise if readings.observed is None else np.where(readings.observed, noise, np.inf)
    given = [*map(filled, (readings.y, noise, belief.x, belief.var), (n, n, d, d), kinds * 2)]
    edges = np.empty_like(last.fields), np.empty_like(last.precisions)
    field, precision, z, spread = map(filled, [0] * 4, (d, d, n, n), kinds * 2)
    arrays = (*given, last.fields, last.precisions, *edges, field, precision, z, spread)
    shared = (matrix.indptr, matrix.indices, matrix.data, *(values[:, 0] for values in arrays))
    longest, wide = np.diff(matrix.indptr).max(), np.result_type(kinds[0], float)
    parts = threads.split(batch, threads.count())
    compiler.run(
        _KERNEL, [(*p, *shared, np.empty(longest, wide), np.empty(longest)) for p in parts]
    )
    var = spread + slack
    unit = ew.average(var) + channel.var
    averages = fuse(output_step, z, channel, readings.arrays, var, unit)[2:]
    return EdgeMessage(field, precision, *edges), (unit, *averages)
