"""Credible sets: entries of which at least one is non-zero.

The idea is that of Wang, Sarkar, Carbonetto and Stephens, "A simple new approach to variable
selection in regression, with application to genetic fine mapping".
"""

import numpy as np

from ampkit.compute.types import Array

_MOST_OVERLAP = 0.5  # how often a stand-in is non-zero beside the set, over how often without it


def _grown(level: float, first: int, others: Array, on: Array) -> Array | None:
    """Add the entries that are non-zero where the set is not, until it is likely enough."""
    members, is_hit = [first], on[:, first].copy()
    # Sets are chosen on the draws that judge them, so they must do a little better than `level`.
    while is_hit.sum() < min(level * (len(on) + 2), len(on)):
        without, beside = (on[np.ix_(rows, others)].mean(axis=0) for rows in (~is_hit, is_hit))
        gains = without * (beside < _MOST_OVERLAP * without)
        if not gains.any():
            return None
        members.append(others[gains.argmax()])
        is_hit |= on[:, members[-1]]
    return np.array(members)


def credible_sets(
    level: float, chances: Array, clusters: Array | None = None, *draws: Array
) -> list[Array]:
    """For one flattened problem. Only entries with the same label in `clusters` share a set."""
    order = np.argsort(-chances, kind="stable")
    if clusters is None or np.isnan(clusters).any():
        return [np.array([j]) for j in order[chances[order] >= level]]
    on, sets = np.array(draws) != 0, []
    is_free = on.any(axis=0)
    for j in order[is_free[order]]:
        others = np.flatnonzero(is_free & (clusters == clusters[j]))
        if not is_free[j] or (chances[j] < level and chances[others].sum() < level):
            continue
        if (members := _grown(level, j, others, on)) is not None:
            is_free[members] = False
            sets.append(members[np.argsort(-chances[members], kind="stable")])
    return sets
