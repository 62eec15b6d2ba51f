"""A result, from the file that `Result.save` wrote."""

import os
from pathlib import Path

from ampkit.compute.tree import as_tuple, evolve
from ampkit.files import saved
from ampkit.files.descriptions import Described
from ampkit.results import History, Result, RowResult, StackResult


def load(path: str | os.PathLike[str]) -> Result:
    """The result that `Result.save` wrote, in this release or any earlier one. No code is run.

    Parameters
    ----------
    path
        The .npz file.

    Returns
    -------
    Result
        A model that holds code comes back as a description.
    """
    stored = saved.read(Path(path).expanduser())
    fields = {name: stored[name] for name in saved.FIELDS}
    fields |= {name: stored[name] for name in saved.COVARIATES if name in stored}
    fields["history"] = History(**{name: stored[f"history.{name}"] for name in saved.HISTORY})
    priors = tuple(
        evolve(prior, atoms=atoms, power=power) if isinstance(prior, Described) else prior
        for prior, (atoms, power) in zip(
            as_tuple(stored["prior"]), stored["point_masses"], strict=True
        )
    )
    fields["prior"] = priors if isinstance(stored["prior"], tuple) else priors[0]
    probability = stored["nonzero_probability"]
    if "column_channels" in stored:
        return RowResult(**fields, **{n: stored[n] for n in saved.ROWS}, _probability=probability)
    kind = StackResult if "stacked" in stored else Result
    result = kind(**fields)
    if "draws" in stored:
        result = evolve(result, _draws=tuple(stored["draws"]), _clusters=stored["clusters"])
    return evolve(result, nonzero_probability=probability)
