"""Read a run's progress from its iterates: has it settled, is it oscillating, has it diverged?

Each value has an entry per running problem. For one problem it is a NumPy scalar, whose
arithmetic is ten times cheaper than that of an array.
"""

from dataclasses import dataclass

import numpy as np

from ampkit.compute import elementwise as ew
from ampkit.compute.jit.fusion import fuse
from ampkit.compute.types import Operand
from ampkit.solvers.residuals import Residuals
from ampkit.solvers.state import Belief, Estimate

_MAX_DAMPING = 0.85  # with more, a run would only crawl
_PATIENCE = 25  # iterations without progress, after which damping rises
_MISFIT_IN_FREE_FALL = 4  # residuals lag behind an error that falls fast
_BLOWUP = 1e6  # in variance, over that of the start


def per_problem(*values: Operand) -> list[Operand]:
    """Values of shape (batch, 1, 1), or scalars, as flat arrays or scalars of float64."""
    return [
        value.ravel().astype(float) if value.size > 1 else np.float64(value.item())
        for value in values
    ]


def _pick(condition: Operand, yes: Operand, no: Operand) -> Operand:
    if type(condition) is np.ndarray:
        return np.where(condition, yes, no)
    return yes if condition else no


def _larger(a: Operand, b: Operand) -> Operand:
    return _pick(a < b, b, a)


def _smaller(a: Operand, b: Operand) -> Operand:
    return _pick(a > b, b, a)


def _movement(x: Operand, old: Operand, older: Operand) -> tuple[Operand, ...]:
    step = x - old
    return (
        ew.average(ew.abs2(step)),
        ew.average(ew.inner(step, old - older)),
        ew.average(ew.abs2(x)),
    )


def _distance_to_message(
    x: Operand, field: Operand, precision: Operand, var: Operand
) -> tuple[Operand]:
    scale = precision + ew.tiny(x)
    distance = ew.abs2(field - scale * x) / scale + scale * var
    return (ew.average(ew.where(precision > 0, distance, 1.0)),)


@dataclass
class Progress:
    """What one iteration showed."""

    mse: Operand
    power: Operand = np.nan  # of x
    latent_mse: Operand = np.nan  # in a network, the slowest layer to settle
    drift: Operand = np.nan  # its relative change
    drift_ahead: Operand = np.nan  # and the change still to come
    noise: Operand = np.nan  # the channel's variance
    noise_drift: Operand = np.nan  # its change, relative to itself and the error that is left
    z_drift: Operand = np.nan  # relative change in `assumed`
    step: Operand = np.nan  # mean of |x - previous x|^2
    turn: Operand = np.nan  # cosine between the last two steps
    rate: Operand = np.nan  # this step's length over the last one's
    slower_rate: Operand = np.nan  # the larger of the last two rates
    least_mse: Operand = np.inf
    least_step: Operand = np.inf
    stalled: Operand = 0.0  # iterations since either of those last fell
    assumed: Operand = np.nan  # what the solver took `residual` to be
    residual: Operand = np.nan  # measured variance of the channel's input about its prediction
    least_residual: Operand = np.inf
    misfit: Operand = np.nan  # the residual over what the model accounts for
    misfit_error: Operand = np.nan
    kurtosis: Operand = np.nan
    limit: Operand = np.nan  # on the residual, beyond which the run has diverged
    diverged: Operand = False

    def after(
        self,
        estimate: Estimate,
        old_x: Operand,
        older_x: Operand,
        residuals: Residuals,
        gain: float,
    ) -> "Progress":
        new, latent = estimate.signal, estimate.beliefs[0]
        errors = [ew.average(new.var)]
        errors.append(errors[0] if latent is new else ew.average(latent.var))
        step, along, power, mse, latent_mse, assumed, correction, uncertainty, excess = per_problem(
            *fuse(_movement, new.x, old_x, older_x),
            *errors,
            *(residuals.assumed, residuals.correction, residuals.uncertainty, residuals.excess),
        )
        noise, kurtosis = per_problem(estimate.channel.var, residuals.kurtosis)
        drift = abs(latent_mse - self.latent_mse) / (latent_mse + 1e-300)
        slowness = _pick(drift < 0.9 * self.drift, drift / self.drift, 0.9)
        residual = _larger(assumed + correction, 0.01 * assumed)
        rate = (step / self.step) ** 0.5
        size = residual + 0 * (
            mse + power
        )  # x may rightly be huge where A is weak, but not infinite
        improved = (mse < 0.98 * self.least_mse) | (step < 0.8 * self.least_step)
        first = self.limit is np.nan
        limit = _BLOWUP * (residual + gain * self.mse) if first else self.limit
        return Progress(
            mse=mse,
            power=power,
            latent_mse=latent_mse,
            drift=drift,
            drift_ahead=drift * _larger(slowness / (1 - slowness), 0.25),
            noise=noise,
            noise_drift=abs(noise - self.noise) / (noise + gain * mse + 1e-300),
            z_drift=abs(self.assumed / assumed - 1),
            least_mse=_pick(improved, _smaller(mse, self.least_mse), self.least_mse),
            least_step=_pick(improved, _smaller(step, self.least_step), self.least_step),
            stalled=(self.stalled + 1) * ~improved,
            assumed=assumed,
            step=step,
            turn=along * rate / step,
            rate=rate,
            slower_rate=_larger(self.rate, rate),
            residual=residual,
            least_residual=_pick(residual < self.least_residual, residual, self.least_residual),
            misfit=residual / (assumed - excess),
            misfit_error=uncertainty / assumed,
            kurtosis=kurtosis,
            limit=limit,
            diverged=~(size < limit),
        )

    def settled(self, tol: float, rounding: float) -> Operand:
        """Whether the steps still to come would change the error by less than the share `tol`."""
        steady = (self.drift_ahead < 3 * tol) & (self.z_drift < 10 * tol)
        steady &= self.noise_drift < 3 * tol
        small = steady & (self.step < 10 * tol * self.mse)
        stuck = steady & (self.step <= rounding * self.power)
        if not ew.any_nonzero(small):
            return stuck
        # Slow steps may be a bottleneck that the iterates are about to pass: they count in full.
        ahead = self.distance_ahead(self.slower_rate, _pick(self.slower_rate < 0.8, self.turn, 1))
        return (small & (ahead < 2 * tol * self.mse)) | stuck

    def distance_ahead(self, rate: Operand, turn: Operand) -> Operand:
        """The mean squared distance still to go, if the steps go on shrinking and turning so."""
        rate = _smaller(rate, np.float64(0.999))
        aligned = rate * _larger(_smaller(turn, 1), 0)
        return self.step * rate * rate / (1 - rate * rate) * (1 + aligned) / (1 - aligned)

    @property
    def remaining(self) -> Operand:
        """The error that the steps themselves imply, whatever the model claims."""
        return self.distance_ahead(
            _pick(self.rate < 0.9, self.rate, 0.9), _pick(self.turn > 0, self.turn, 0)
        )

    def solved(self, relative_mse: Operand, least_mse: Operand, gain: float) -> Operand:
        """Whether the error is below a target, with a last step that bears this out."""
        target = relative_mse * self.power + least_mse
        # Entries that A does not see keep the mse up, however well the rest are known.
        rest_exact = (self.assumed < 0.1 * gain * target) & (self.drift < 1e-3)
        claimed = ((self.mse < target) | rest_exact) & (self.step < 100 * target)
        if not ew.any_nonzero(claimed):
            return claimed
        # While the residuals lag behind a claim but still fall, it is early rather than wrong.
        lagging = (self.misfit > _MISFIT_IN_FREE_FALL) & (self.rate < 0.5)
        return claimed & (self.remaining < 2 * target) & ~lagging

    def damping_after(self, damping: Operand) -> Operand:
        """More damping where the steps turn back on themselves without shrinking, or wander."""
        restless = (self.rate > 0.9) & (self.turn < -0.25) | (
            self.stalled % _PATIENCE == _PATIENCE - 1
        )
        if not ew.any_nonzero(restless):
            return damping
        return _pick(restless, _smaller(1 - 0.8 * (1 - damping), _MAX_DAMPING), damping)

    def contradicts_model(self, belief: Belief, solved: Operand) -> Operand:
        """Whether the residuals of y, or of the message to x, are not as the model predicts."""
        # A run that stops in free fall is never level with its last prediction.
        allowed = _pick(solved, _MISFIT_IN_FREE_FALL, 1.5)
        too_large = self.misfit > allowed + 5 * self.misfit_error
        too_small = (self.misfit + 3 * self.misfit_error < 1 / 1.5) & ~solved
        message = (belief.x, belief.field, belief.precision, belief.var)
        (distance,) = per_problem(*fuse(_distance_to_message, *message))
        return too_large | too_small | (distance > allowed + 8 / belief.x[0].size ** 0.5)
