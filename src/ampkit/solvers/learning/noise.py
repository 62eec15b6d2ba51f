"""The one rule by which every solver fits its channel to the residuals."""

from typing import NamedTuple

from ampkit.channels import Channel
from ampkit.compute import elementwise as ew
from ampkit.compute.tree import evolve
from ampkit.compute.types import Operand
from ampkit.solvers.policy import Learned
from ampkit.solvers.residuals import Residuals
from ampkit.solvers.state import Pace

_CHANCE = 3  # standard errors: chance alone must not move a model that the user holds
_LEVEL = 0.9  # a variance, over that of the step before
_QUICKENING = 2.0  # of a step that goes the same way as the last
_NEGLIGIBLE = 1e-4  # noise, over its standard error: with less, only rounding would change


class Reach(NamedTuple):
    """How far the noise moves for a relative misfit of 1, which depends on the solver."""

    down: Operand
    up: Operand
    misfits: tuple[float, float] = (-0.9, 9.0)  # the range that one step acts on


def quickened(
    reach: Reach, residuals: Residuals, noise: Operand, last: Pace
) -> tuple[Reach, Residuals, Pace]:
    """For a method that comes down only in proportion to the noise.

    That is safe, but crawls where a dense x can stand in for noise. So once the error of z is
    level, steps quicken until they turn back, as in Rprop.
    """
    is_level = residuals.assumed > _LEVEL * last.assumed
    # There the evidence is flat from a standard error down to no noise at all. Most orders of
    # magnitude lie at the low end, so that is where to lean.
    doubt = residuals.uncertainty * ew.maximum(1 - noise / residuals.assumed, 0.0) ** 8
    correction = residuals.correction - doubt
    is_onward = is_level & (last.speed * correction > 0)
    speed = ew.where(
        is_onward, ew.maximum(ew.minimum(abs(last.speed) * _QUICKENING, 1e9), 1.0), 1.0
    )
    size = ew.minimum(speed * reach.down, residuals.assumed)
    room = ew.minimum(-reach.misfits[0] * noise, ew.maximum(noise - _NEGLIGIBLE * doubt, 0.0))
    most = room * residuals.assumed / ew.maximum(-correction, ew.tiny(noise))
    # A noise that is clearly too small comes back at once.
    up = ew.where(correction > residuals.uncertainty, reach.up, ew.minimum(size, reach.up))
    pace = Pace(ew.where(correction < 0, -speed, speed), residuals.assumed)
    return (
        Reach(ew.minimum(size, most), up, reach.misfits),
        evolve(residuals, correction=correction),
        pace,
    )


def learn_channel(
    channel: Channel,
    excess: Operand,
    residuals: Residuals,
    reach: Reach,
    observed: Operand,
    learned: Learned,
    is_adaptive: bool,
) -> tuple[Channel, Operand]:
    """Put unexplained variance down to the noise or, if that is held, to an excess.

    `observed` is the share of the rows.
    """

    def moved(var: Operand, correction: Operand) -> Operand:
        least, most = reach.misfits
        misfit = ew.maximum(ew.minimum(correction / residuals.assumed, most), least)
        scale = reach.up if reach.down is reach.up else ew.where(misfit < 0, reach.down, reach.up)
        return ew.maximum(var + misfit * scale, 0.0)

    values = {}
    if learned.noise:
        values["var"] = moved(channel.var, residuals.correction)
    elif is_adaptive:
        excess = moved(excess, residuals.correction - _CHANCE * residuals.uncertainty)
    if residuals.statistics:
        averages = (value / observed for value in residuals.statistics)
        values |= learned.only("channel", channel.learned(*averages))
    return evolve(channel, **values) if values else channel, excess
