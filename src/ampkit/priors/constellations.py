"""The alphabets of digital communications."""

import math
from typing import Any

import numpy as np

from ampkit import checks
from ampkit.priors.discrete import Discrete


class QAM(Discrete):
    """Square QAM with `order` symbols, of unit power when they are equally likely.

    `values` run through the imaginary parts for each real part, both rising.
    """

    def __init__(self, order: int, probabilities: Any = None) -> None:
        side = math.isqrt(checks.count("order", order, least=4))
        if side * side != order:
            raise ValueError(f"order must be a square such as 4, 16 or 64, found {order}")
        levels = np.arange(1 - side, side, 2) / math.sqrt(2 * (order - 1) / 3)
        super().__init__(np.add.outer(levels, 1j * levels).ravel().tolist(), probabilities)


class PSK(Discrete):
    """The `order` symbols exp(2 pi i k/order), for k from 0."""

    def __init__(self, order: int, probabilities: Any = None) -> None:
        turns = np.arange(checks.count("order", order, least=2)) / order
        super().__init__(np.exp(2j * np.pi * turns).round(15).tolist(), probabilities)
