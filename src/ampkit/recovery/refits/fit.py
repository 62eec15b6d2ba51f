"""A finished call, which a refit may replace."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ampkit.compute.tree import evolve
from ampkit.compute.types import Array
from ampkit.recovery.call import Call
from ampkit.results import Result
from ampkit.solvers.interface import Outcome


@dataclass(frozen=True)
class Fit:
    """A call in the user's terms, and what came of it."""

    call: Call
    covariates: Any
    result: Result
    outcome: Outcome


type Solve = Callable[[Call, Any], Fit]


def like(models: Any, new: list[Any]) -> Any:
    return tuple(new) if isinstance(models, tuple) else new[0]


def is_as_settled(new: Fit, old: Fit) -> bool:
    return bool(np.sum(new.result.converged) >= max(np.sum(old.result.converged), 1))


def noted(fit: Fit, why: str) -> Fit:
    return replace(fit, result=evolve(fit.result, reason=f"{fit.result.reason}; {why}"))


def with_variance(result: Result, var: Array) -> Result:
    mse = var.reshape(-1, *np.shape(result.status)).mean(axis=0, dtype=float)
    return evolve(result, var=var, layer_var=(var,), predicted_mse=mse if mse.ndim else float(mse))
