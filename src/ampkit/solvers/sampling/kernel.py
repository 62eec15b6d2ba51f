"""Gibbs sampling of which entries are non-zero, a block of correlated columns at a time.

Every pattern of the block is weighed with its coefficients integrated out, and with them those of
the non-zeros nearby. The rest of x is held, so a move costs the same however long x is.

`compiler.run` compiles this file's text. Its arguments come in groups:

columns  (starts, rows, values, keys, known): the matrix by columns, with no rows if it is dense,
         and a cache of the columns' inner products
prior    (odds, mean, var, scale): each entry's log-odds of being non-zero, and its Gaussian law if
         it is. With a positive scale that law only proposes, and the true one is exponential.
state    (x, on, residual)
"""

import math
from typing import Any

import numba
import numpy as np

from ampkit.compute.types import Array

OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz"}}
BLOCK = 8
MOST_NEARBY = 40  # non-zeros that are integrated out with a block
type Arrays = tuple[Array, ...]


def compiled[F](function: F) -> F:
    options = {**OPTIONS, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    return numba.njit(function, **options)  # type: ignore[no-any-return]


@compiled
def abs2(value: Any) -> Any:
    return value.real * value.real + value.imag * value.imag


@compiled
def project(columns: Arrays, j: int, vector: Array) -> Any:
    starts, rows, values = columns[0], columns[1], columns[2]
    column, total = values[starts[j] : starts[j + 1]], 0 * values[0]
    if len(rows):
        places = rows[starts[j] : starts[j + 1]]
        for i in range(len(column)):
            total += column[i].conjugate() * vector[places[i]]
    else:
        for i in range(len(column)):
            total += column[i].conjugate() * vector[i]
    return total


@compiled
def subtract(columns: Arrays, j: int, weight: Any, vector: Array) -> None:
    starts, rows, values = columns[0], columns[1], columns[2]
    column = values[starts[j] : starts[j + 1]]
    if len(rows):
        places = rows[starts[j] : starts[j + 1]]
        for i in range(len(column)):
            vector[places[i]] -= weight * column[i]
    else:
        for i in range(len(column)):
            vector[i] -= weight * column[i]


@compiled
def inner_product(columns: Arrays, i: int, j: int) -> Any:
    starts, rows, values = columns[0], columns[1], columns[2]
    if not len(rows):
        return project(columns, i, values[starts[j] : starts[j + 1]])
    a, b, total = starts[i], starts[j], 0 * values[0]
    while a < starts[i + 1] and b < starts[j + 1]:
        if rows[a] == rows[b]:
            total += values[a].conjugate() * values[b]
        a, b = a + (rows[a] <= rows[b]), b + (rows[b] <= rows[a])
    return total


@compiled
def gram(columns: Arrays, i: int, j: int) -> Any:
    keys, known = columns[3], columns[4]
    key = i * (len(columns[0]) | 1) + j
    place = key & (len(keys) - 1)
    if keys[place] != key:
        keys[place], known[place] = key, inner_product(columns, i, j)
    return known[place]


@compiled
def choose_block(seed: int, near: Array, favoured: Array, rng: Any, block: Array) -> int:
    """The seed and some of its neighbours, whatever the state. Returns how many."""
    block[0], size, kind = seed, 1, rng.random()
    most = BLOCK if rng.random() < 0.3 else BLOCK - 3  # each member doubles the patterns
    for j in near:
        if j < 0 or size == most:
            break
        if kind < 0.4:
            is_taken = favoured[j] and (kind < 0.25 or rng.random() < 0.4)
        else:
            is_taken = kind < 0.7 or rng.random() < 4 * (kind - 0.65) ** 1.5
        if is_taken:
            block[size] = j
            size += 1
    return size


@compiled
def find_nearby(block: Array, candidates: Array, shared: int, on: Array, nearby: Array) -> int:
    """The non-zeros outside the block among the candidates and the last `shared` columns."""
    count = 0
    for place in range(-shared, len(candidates)):
        j = len(on) + place if place < 0 else candidates[place]
        if j < 0 or count == len(nearby):
            break
        is_wanted = on[j] and (place < 0 or j < len(on) - shared)
        for member in block:
            is_wanted &= member != j
        if is_wanted:
            nearby[count] = j
            count += 1
    return count


@compiled
def forward(factor: Array, values: Array, count: int) -> None:
    for a in range(count):
        total = values[a]
        for b in range(a):
            total -= factor[a, b] * values[b]
        values[a] = total / factor[a, a].real


@compiled
def factorise(
    columns: Arrays, prior: Arrays, state: Arrays, noise: float, nearby: Array, factor: Array
) -> None:
    """Cholesky's factor of these entries' precision. The next row is their whitened gradient."""
    count, mean, var, x = len(nearby), prior[1], prior[2], state[0]
    for a in range(count):
        j = nearby[a]
        for b in range(a):
            factor[a, b] = gram(columns, nearby[b], j) / noise
        forward(factor, factor[a], a)
        own = gram(columns, j, j).real / noise
        left = own
        for b in range(a):
            left -= abs2(factor[a, b])
            factor[a, b] = factor[a, b].conjugate()
        factor[a, a] = math.sqrt(max(left, 1e-14 * own) + 1 / var[j])
        factor[count, a] = project(columns, j, state[2]) / noise - (x[j] - mean[j]) / var[j]
    forward(factor, factor[count], count)


@compiled
def message(
    columns: Arrays, state: Arrays, noise: float, block: Array, nearby: Array, work: Arrays
) -> None:
    """The field and the precision matrix that y gives the block, as the first of `work`'s."""
    factor, coupling, field, precision = work[0], work[1], work[2][0], work[3][0]
    size, count = len(block), len(nearby)
    for a in range(size):
        for c in range(count):
            coupling[a, c] = gram(columns, nearby[c], block[a]) / noise
        forward(factor, coupling[a], count)
        field[a] = project(columns, block[a], state[2]) / noise
        for c in range(count):
            field[a] -= coupling[a, c].conjugate() * factor[count, c]
        for b in range(a + 1):
            total = gram(columns, block[b], block[a]) / noise
            for c in range(count):
                total -= coupling[b, c].conjugate() * coupling[a, c]
            precision[b, a], precision[a, b] = total, total.conjugate()
    for a in range(size):
        for b in range(size):
            field[a] += precision[a, b] * state[0][block[b]]


@compiled
def include(prior: Arrays, block: Array, a: int, level: int, work: Arrays, half: float) -> Any:
    """Integrate member a out, for the later members at the next level. Returns its log-odds."""
    fields, precisions, j = work[2], work[3], block[a]
    field, precision = fields[level, a], max(precisions[level, a, a].real, 0.0)
    mean, var = prior[1][j], prior[2][j]
    shrink = 1 / (1 + precision * var)
    centre = (field * var + mean) * shrink
    for b in range(a + 1, len(block)):
        link = precisions[level, a, b].conjugate()
        fields[level + 1, b] = fields[level, b] - link * centre
        link *= var * shrink
        for c in range(b, len(block)):
            precisions[level + 1, b, c] = precisions[level, b, c] - link * precisions[level, a, c]
    gain = abs2(field) * var + 2 * (field.conjugate() * mean).real - precision * abs2(mean)
    return prior[0][j] + half * (gain * shrink + math.log(shrink))


@compiled
def visits(eagerness: float, count: int) -> float:
    """The chance that a block with so many non-zeros is visited. The draw makes up for it."""
    return min(eagerness + 0.25 * count, 1.0)


@compiled
def draw_pattern(
    prior: Arrays, block: Array, eagerness: float, work: Arrays, half: float, rng: Any
) -> int:
    """One of all the subsets of the block, as bits, by a search in depth."""
    weights, levels, path = work[4], work[5], work[6]
    size, level, a, bits, top = len(block), 0, 0, 0, 0.0
    weights[0], levels[0] = 0.0, 0
    while a < size or level:
        if a == size:
            level -= 1
            a = path[level]
            bits -= 1 << a
        else:
            weight = weights[bits] + include(prior, block, a, level, work, half)
            path[level], bits, level = a, bits + (1 << a), level + 1
            weights[bits], levels[bits], top = weight, level, max(top, weight)
        a += 1
    total = 0.0
    for bits in range(1 << size):
        if weights[bits] > top - 20:
            total += math.exp(weights[bits] - top) * visits(eagerness, levels[bits])
        weights[bits] = total
    target, bits = total * rng.random(), 0
    while bits < (1 << size) - 1 and weights[bits] <= target:
        bits += 1
    return bits


@compiled
def normal(rng: Any, unit: Any) -> Any:
    """`unit` is 1j for a circular complex draw, and 0 for a real one."""
    if unit == 0:
        return rng.standard_normal() + unit
    return (rng.standard_normal() + unit * rng.standard_normal()) * 0.5**0.5


@compiled
def draw_block(
    prior: Arrays, block: Array, bits: int, work: Arrays, unit: Any, rng: Any, new: Array
) -> None:
    level = 0
    for a in range(len(block)):
        if bits >> a & 1:
            include(prior, block, a, level, work, 1.0)
            level += 1
    for a in range(len(block) - 1, -1, -1):
        new[a] = 0
        if bits >> a & 1:
            level -= 1
            field, row, j = work[2][level, a], work[3][level, a], block[a]
            for b in range(a + 1, len(block)):
                field -= row[b] * new[b]
            var = 1 / (max(row[a].real, 0.0) + 1 / prior[2][j])
            new[a] = (field + prior[1][j] / prior[2][j]) * var + var**0.5 * normal(rng, unit)


@compiled
def correction(prior: Arrays, j: int, value: Any) -> Any:
    """The log of the exponential density over that of the Gaussian which proposed the value."""
    mean, var, scale = prior[1][j], prior[2][j], prior[3][j]
    if not scale or value == 0:
        return 0.0
    if value.real < 0:
        return -np.inf
    gaussian = -0.5 * (abs2(value - mean) / var + math.log(2 * math.pi * var))
    return -value.real / scale - math.log(scale) - gaussian


@compiled
def move(
    columns: Arrays,
    prior: Arrays,
    state: Arrays,
    members: Array,
    size: int,
    bits: int,
    work: Arrays,
    unit: Any,
    rng: Any,
) -> bool:
    """Draw the block's coefficients, and those nearby, which follow it in `members`."""
    factor, coupling, new, x, count = work[0], work[1], work[7], state[0], len(members) - size
    draw_block(prior, members[:size], bits, work, unit, rng, new)
    # Fresh values nearby would often break their bounds, so then they may only make room.
    is_fresh = not prior[3][members[0]] or rng.random() < 0.3
    for c in range(count - 1, -1, -1):
        total = (factor[count, c] + normal(rng, unit)) * is_fresh
        for a in range(size):
            total -= coupling[a, c] * (new[a] - x[members[a]])
        for later in range(c + 1, count):
            total -= factor[later, c].conjugate() * new[size + later]
        new[size + c] = total / factor[c, c].real
    ratio = 0.0
    for a in range(len(members)):
        j = members[a]
        new[a] += x[j] * (a >= size)
        ratio += correction(prior, j, new[a]) - correction(prior, j, x[j])
    if not (ratio >= 0 or rng.random() < math.exp(ratio)):
        return False
    for a in range(len(members)):
        j = members[a]
        if new[a] != x[j]:
            subtract(columns, j, new[a] - x[j], state[2])
            x[j] = new[a]
    return True


@compiled
def list_active(on: Array, active: Array) -> int:
    count = 0
    for j in range(len(on)):
        if on[j]:
            active[count] = j
            count += 1
    return count


def kernel(
    columns: Arrays,
    prior: Arrays,
    state: Arrays,
    work: Arrays,
    near: Array,
    favoured: Array,
    eagerness: Array,
    noise: float,
    unit: Any,
    rng: Any,
    sweeps: int,
    heard: Array,
) -> None:
    """Sweep over the blocks. If `heard` has room, it gets each entry's (field, precision)."""
    on, members, active = state[1], work[8], work[9]
    shared, half = len(on) - len(near), 0.5 if unit == 0 else 1.0
    total, no_neighbours = list_active(on, active), active[:0]
    for step in range((sweeps + len(heard) // 2) * len(on)):
        seed, is_sweep = step % len(on), step < sweeps * len(on)
        neighbours = near[seed] if seed < len(near) else no_neighbours
        size = choose_block(seed, neighbours if is_sweep else no_neighbours, favoured, rng, members)
        block, before = members[:size], 0
        for a in range(size):
            before += on[block[a]]
        if is_sweep and rng.random() > visits(eagerness[seed], before):
            continue
        is_few = total - before <= MOST_NEARBY
        room = members[size : size + MOST_NEARBY]
        count = find_nearby(block, active[:total] if is_few else neighbours, shared, on, room)
        factorise(columns, prior, state, noise, room[:count], work[0])
        message(columns, state, noise, block, room[:count], work)
        if not is_sweep:
            heard[0, seed], heard[1, seed] = work[2][0, 0], work[3][0, 0, 0]
            continue
        bits = draw_pattern(prior, block, eagerness[seed], work, half, rng)
        if (bits or before) and move(
            columns, prior, state, members[: size + count], size, bits, work, unit, rng
        ):
            is_changed = False
            for a in range(size):
                is_on = bits >> a & 1 == 1
                total, is_changed = (
                    total + is_on - on[block[a]],
                    is_changed | (is_on != on[block[a]]),
                )
                on[block[a]] = is_on
            if is_changed and total <= MOST_NEARBY + BLOCK:
                list_active(on, active)
