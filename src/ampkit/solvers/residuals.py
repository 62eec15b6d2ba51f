"""The channel's output step, and whether its residuals are as large as they should be."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ampkit.channels import Channel
from ampkit.compute import elementwise as ew
from ampkit.compute.types import Operand

# From one block of rows: a typical total variance, then the averages of `output_step`.
Averages = tuple[Operand, ...]
_GAUSSIAN = np.float64(1)


def output_step(
    p: Operand, channel: Channel, readings: tuple[Operand, ...], var: Operand, unit: Operand
) -> tuple[Operand, ...]:
    """The channel's residual and curvature for z ~ N(p, var), then the averages for `measure`.

    `unit` is a typical total variance; it keeps the averages within range in float32.
    """
    y, observed, weights = readings
    channel = channel if weights is None else channel.weighted(weights)
    total = var + channel.var
    residual, curvature, *statistics = channel.score(y, p, total)
    share = unit / total  # how far log(total) moves with the noise
    if weights is not None:
        share = share / weights
        statistics = [v * weights for v in statistics] if channel.weighs_statistics else statistics
    square = share * share
    if observed is not None:
        residual, curvature, square = residual * observed, curvature * observed, square * observed
        statistics = [value * observed for value in statistics]
    # The slope of the log-evidence in log(total). Its mean is 0 when the model is right.
    surprise = (ew.abs2(residual) - curvature) * total * share
    sums = (surprise, surprise * surprise, curvature * total * square, square, *statistics)
    return residual, curvature, *map(ew.average, sums)


@dataclass(frozen=True)
class Residuals:
    """The variance of u about p: as assumed, as the data correct it, and the latter's error."""

    assumed: Operand
    correction: Operand
    uncertainty: Operand
    excess: Operand  # the part of `assumed` that the model does not account for
    statistics: tuple[
        Operand, ...
    ]  # for `Channel.learned`, averaged over all rows, observed or not
    kurtosis: Operand = _GAUSSIAN  # of the residuals, over that of a Gaussian


def measure(
    averages: Sequence[Averages], sizes: list[int], half_dimension: float, excess: Operand = 0.0
) -> Residuals:
    """One Fisher-scoring step in the variance, from each block's (unit, *averages)."""
    unit, slope, outer, curvature, weight = averages[-1][:5]
    for (own_unit, *sums), size in zip(averages[:-1], sizes, strict=False):
        ratio = unit / own_unit
        share = ratio * (size / sizes[-1])
        slope, square = slope + sums[0] * share, ratio * share
        outer, curvature = outer + sums[1] * square, curvature + sums[2] * square
        weight = weight + sums[3] * square
    # Each estimate of the information fails somewhere, and none can exceed that of u itself.
    information = ew.minimum(ew.maximum(outer * half_dimension, curvature), weight) + 1e-9
    error = unit / ew.sqrt(information * (sizes[-1] * half_dimension))
    second = ew.maximum(1 + slope / weight, 0.1)  # the mean square of the standardised residuals
    kurtosis = (outer / weight + 2 * second - 1) / (second * second * (1 + 1 / half_dimension))
    shares = [size / sum(sizes) for size in sizes]
    columns = zip(*(sums[5:] for sums in averages), strict=True)
    statistics = tuple(sum(map(operator.mul, column, shares)) for column in columns)
    return Residuals(unit, unit * slope / information, error, excess, statistics, kurtosis)
