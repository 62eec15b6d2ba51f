"""Race a whole `recover` call against a baseline that is run to the same error."""

import itertools
import statistics
import sys
import time
import tracemalloc

import ampkit as ak

# With --learned, `recover` is told nothing of the prior or the noise. The baselines still are.
LEARNED = sys.argv[1:2] == ["--learned"]


def model(prior, channel):
    return {} if LEARNED else {"prior": prior, "channel": channel, "learn": False}


def seconds(*calls, repeats=5, rest=0.15):
    """The median time of each call. They take turns, so that noise falls on all alike."""
    times = [[] for _ in calls]
    for _ in range(repeats):
        for call, record in zip(calls, times, strict=True):
            time.sleep(rest)  # BLAS threads spin for a while after a call
            start = time.perf_counter()
            call()
            record.append(time.perf_counter() - start)
    return [statistics.median(record) for record in times]


def peak_megabytes(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def steps_to_reach(iterates, truth, error, limit=2000):
    """Steps until the baseline is within 1% of `error`, which is as close as `recover` aims."""
    for step, x in enumerate(itertools.islice(iterates, limit), 1):
        if ak.relative_error(x, truth) <= 1.01 * error:
            return step
    raise RuntimeError(f"the baseline did not reach an error of {error:.2e} in {limit} steps")


def main(*groups):
    """Run the groups named on the command line, or all. Each prints rows and may return remarks."""
    print("| Work | Error | Steps, ours / baseline | Ours | Baseline | Speed-up | Memory | Reads |")
    print("|---|---|---|---|---|---|---|---|")
    named = {group.__name__: group for group in groups}
    remarks = [line for name in sys.argv[1 + LEARNED :] or named for line in named[name]() or ()]
    print("", *remarks, sep="\n")


def race(name, solve, baseline, truth, read=None, **timing):
    """Print a table row. `read` reads A once, and is the unit for our whole call, per step."""
    fit = solve()
    if not fit.converged:
        raise RuntimeError(f"{name}: {fit}")
    error = ak.relative_error(fit.x, truth)
    steps = steps_to_reach(baseline(), truth, error)
    calls = [solve, lambda: next(itertools.islice(baseline(), steps - 1, None))]
    if read:
        calls.append(lambda: [read() for _ in range(fit.iterations)])
    ours, theirs, *reading = seconds(*calls, **timing)
    cells = [
        name,
        f"{error:.1e}",
        f"{fit.iterations} / {steps}",
        *(f"{1e3 * t:.{1 if t < 0.01 else 0}f} ms" for t in (ours, theirs)),
        f"{theirs / ours:.1f}",
        f"{peak_megabytes(solve):.3g} MB",
        f"{ours / reading[0]:.2f}" if read else "",
    ]
    print("|", " | ".join(cells), "|", flush=True)
