"""The error that is due to having learned the prior and the noise from the same data.

The prior is taken to be uncertain: a share of the entries may carry a further Gaussian term. Each
share and size is weighed by its evidence in the messages, and the error is averaged over them. This
covers a dense signal too faint to have been fitted, entries that were missed, and a weakly measured
entry that the fitted prior overruled. It is the contamination class of Berger and Berliner, "Robust
Bayes and empirical Bayes analysis with epsilon-contaminated priors".
"""

import numpy as np

from ampkit.compute import device
from ampkit.compute import elementwise as ew
from ampkit.compute.random import normal, probe_generator
from ampkit.compute.tree import map_leaves
from ampkit.compute.types import Array, Operand
from ampkit.layout import grid
from ampkit.operators import Operator
from ampkit.priors import Entrywise
from ampkit.priors.base import SingleLayer
from ampkit.solvers.learning.restarts import subsample
from ampkit.solvers.state import Belief, Problem

_SIZES, _SHARES = 8, 4  # on geometric grids
_FAINTEST = 0.02  # size, over the messages' typical variance
_SIGNIFICANT = 12  # a message's square over its variance
# Contamination is worth a few entries, so it is not computed where this many are resolved alike.
_AMPLE_FREEDOM = 50


def _contamination(prior: SingleLayer, field: Array, precision: Array, power: Array) -> Array:
    """The further squared error of each entry. Arrays have the axes (problem, size, entry)."""
    r, noise, count = field / precision, 1 / precision, field.shape[2]
    x, var = prior.posterior(field, precision)
    typical = 1 / precision.mean(axis=2, keepdims=True)
    is_real = (ew.abs2(r) > _SIGNIFICANT * noise) & (ew.abs2(r) * typical < count * power * noise)
    squares, least = np.maximum(ew.abs2(r) * is_real, ew.abs2(x) + var), _FAINTEST * typical
    most = np.maximum(3 * squares.max(axis=2, keepdims=True), 10 * typical)
    sizes = least * (most / least) ** np.linspace(0, 1, _SIZES)[:, None]
    total = noise + sizes
    base, base_var = prior.posterior(r / total, 1 / total)
    kept = noise / total  # the rest of r - base goes to the further term
    errors = ew.abs2(r + (base - r) * kept - x) + base_var * kept**2 + sizes * kept - var
    ratios = np.exp(np.clip(prior.log_density(r, total) - prior.log_density(r, noise), -300, 300))
    shares = np.geomspace(1 / max(count, 2), 1, _SHARES)[:, None, None, None]
    evidences = 1 - shares + shares * ratios
    logs = np.log(evidences).sum(axis=3, keepdims=True) - np.log(_SIZES * _SHARES)
    # They cannot make x much larger than y allows.
    logs[shares * sizes > 3 * np.maximum(power, squares.mean(axis=2, keepdims=True))] = -np.inf
    top = np.maximum(logs.max(axis=(0, 2), keepdims=True), 0)
    weights = np.exp(logs - top)  # the fitted prior has as much weight as all the others
    weights /= weights.sum(axis=(0, 2), keepdims=True) + np.exp(-top)
    chances = (weights * shares / evidences).sum(axis=0) * ratios
    return np.maximum((chances * errors).sum(axis=1, keepdims=True), 0)  # type: ignore[no-any-return]


def from_prior(prior: Entrywise, signal: Belief, power: Operand) -> Operand:
    """The variance to add to each entry. `power` is that of x, as y suggests it."""
    is_pooled = np.shape(signal.precision)[1:] in ((), (1, 1))
    if is_pooled and np.all(
        ew.average(signal.var * signal.precision) * signal.x[0].size > _AMPLE_FREEDOM
    ):
        return 0 * power

    def wide(values: Operand) -> Operand:
        values = np.asarray(device.fetch(values))
        return values.astype(np.result_type(values, float))

    some, field, precision = map_leaves(wide, subsample(prior, signal))
    precision = np.broadcast_to(precision + 1e-9 / wide(power), field.shape)
    with np.errstate(all="ignore"):
        extra = np.nan_to_num(_contamination(some, field, precision, wide(power)), posinf=0)
    is_whole = extra.size == signal.x.size
    extra = extra.reshape(signal.x.shape) if is_whole else extra.mean(axis=2, keepdims=True)
    return extra.astype(power.dtype)


def _spectral_variation(A: Operator) -> Operand:
    """The squared coefficient of variation of the eigenvalues of A A^H, by one probe."""
    probe = normal(probe_generator(), (1, *grid(A.output_shape)), A.dtype)
    image = A.forward(A.adjoint(probe / A.gain))
    sizes = [
        ew.average(ew.inner(a, b)) for a, b in [(image, image), (probe, probe), (probe, image)]
    ]
    return sizes[0] / sizes[2] * (sizes[1] / sizes[2]) - 1


def from_noise(A: Operator, problem: Problem, noise: Operand, fitted: Operand) -> Operand:
    """The mean variance to add, since only the spread of A's spectrum tells noise from a dense x.

    x takes `fitted` degrees of freedom from the readings.
    """
    variation, spare = np.maximum(_spectral_variation(A), 0), problem.count - fitted
    most = problem.power / (1 + variation)
    # The variance of a reading given the others, and from that the noise's standard error.
    unexplained = np.where(spare > 1, noise * problem.count / np.maximum(spare, 1), most)
    error = np.minimum(unexplained, most) / np.sqrt(variation * problem.count / 2 + 9)
    return error * np.minimum(fitted / problem.count, 1) ** 4 * (1 + variation) / A.gain
