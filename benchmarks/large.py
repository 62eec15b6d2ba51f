"""Matrices that are used as stored: python benchmarks/large.py [narrow] [files] [cluster].

`files` writes 4 GB to the temporary folder, one file at a time, and needs Linux.
"""

import multiprocessing
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil
from harness import seconds

import ampkit as ak
from ampkit import operators, priors
from ampkit.files import read

PRIOR = priors.BernoulliGaussian(0.1)


def readings(A, dtype=np.float32):
    x = PRIOR.sample(A.shape[1], rng=1).astype(dtype)
    z = operators.as_operator(A, x[:0]) @ x
    return x, z + 0.01 * z.std() * np.random.default_rng(2).standard_normal(len(z), dtype)


def narrow():
    """One matrix of -1, 0 and 1 in each type and order."""
    G = np.random.default_rng(0).integers(-1, 2, (10000, 20000), dtype=np.int8)
    x, y = readings(G)
    single, genotypes = G.astype(np.float32), G + np.int8(1)
    half, fortran = G.astype(np.float16), np.asfortranarray(single)
    calls = {
        "float32": lambda: ak.recover(single, y),
        "float32, Fortran order": lambda: ak.recover(fortran, y),
        "float16": lambda: ak.recover(half, y),
        "int8": lambda: ak.recover(G, y),
        "int8, centred on the fly": lambda: ak.recover(
            operators.standardized(genotypes, scale=False), y - y.mean()
        ),
    }
    fits = [call() for call in calls.values()]
    times = seconds(*calls.values())
    print("| 10000 x 20000 | Error | Iterations | Time | Speed-up |\n|---|---|---|---|---|")
    for name, fit, taken in zip(calls, fits, times, strict=True):
        error = ak.relative_error(fit.x, x)
        print(
            f"| {name} | {error:.1e} | {fit.iterations} | {taken:.2f} s | {times[0] / taken:.1f} |"
        )


def solve_file(path, y):
    """In a fresh process: the fit, its time, and the peak of memory that no file backs."""
    peak, process = [0], psutil.Process()

    def watch():
        while True:
            memory = process.memory_info()
            peak[0] = max(peak[0], memory.rss - memory.shared)
            time.sleep(0.005)

    threading.Thread(target=watch, daemon=True).start()

    start = time.perf_counter()
    fit = ak.recover(read(path), y)
    return fit, time.perf_counter() - start, peak[0]


def files(n=22400, d=44800):
    import h5py

    def npy(path, order):
        stored = np.lib.format.open_memmap(path, "w+", "f", (n, d), fortran_order=order == "F")
        return stored.T if order == "F" else stored

    def hdf5(path, **layout):
        return h5py.File(path, "w").create_dataset("A", (n, d), "f", **layout)

    layouts = {
        ".npy": ("A.npy", lambda path: npy(path, "C")),
        ".npy, Fortran order": ("A.npy", lambda path: npy(path, "F")),
        "HDF5": ("A.h5", hdf5),
        "HDF5, chunked": ("A.h5", lambda path: hdf5(path, chunks=(64, 4096))),
    }
    print("| 4 GB of float32 | Error | Iterations | Time | Private memory |\n|---|---|---|---|---|")
    for name, (file, create) in layouts.items():
        with tempfile.TemporaryDirectory() as folder:
            path, rng = Path(folder, file), np.random.default_rng(0)
            stored = create(path)
            for first in range(0, len(stored), 640):
                stored[first : first + 640] = rng.random((640, stored.shape[1]), "f") - 0.5
            if isinstance(stored, h5py.Dataset):
                stored.file.close()
            else:
                stored.flush()

            x, y = readings(read(path))
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                fit, taken, peak = pool.submit(solve_file, path, y).result()
            del stored
        cells = f"{ak.relative_error(fit.x, x):.1e} | {fit.iterations} | {taken:.1f} s"
        print(f"| {name} | {cells} | {peak / 1e6:.0f} MB |", flush=True)


def cluster(workers=2):
    import dask.array as da
    from distributed import Client, LocalCluster

    def iteration(A, y):
        """Seconds, and bytes through the loopback interface, for each further iteration."""
        operator, found = operators.as_operator(A), []
        for steps in (2, 2, 22):
            before, start = psutil.net_io_counters().bytes_sent, time.perf_counter()
            ak.recover(operator, y, PRIOR, solver="gamp", damping=0, tol=0, max_iter=steps)
            sent = psutil.net_io_counters().bytes_sent - before
            found.append(np.array([time.perf_counter() - start, sent]))
        return (found[2] - found[1]) / 20

    def draw(n, d, chunks):
        return da.random.default_rng(0).standard_normal((n, d), dtype="f", chunks=(n // chunks, d))

    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    n, d, costs = 16000, 32000, {}
    with LocalCluster(n_workers=workers, **options) as local, Client(local):
        for shape in [(256, 256, workers), (1024, 256, 256), (n, d, 16)]:
            A = draw(*shape).persist()
            costs[shape] = iteration(A, readings(A)[1])
    whole = np.random.default_rng(0).random((n, d), "f") - np.float32(0.5)
    memory = iteration(whole, readings(whole)[1])[0]
    (fixed, _), (many, _), (taken, sent) = costs.values()
    per_chunk, vectors = max(many - fixed, 0) / 256, sent / (4 * d * workers)
    print(f"An iteration on 2 GB: {1e3 * taken:.0f} ms, and {1e3 * memory:.0f} ms in one process.")
    print(f"Overhead: {1e3 * fixed:.0f} ms an iteration, and {1e3 * per_chunk:.2f} ms a chunk.")
    print(f"Sent: {sent / 1e6:.2f} MB an iteration, or {vectors:.1f} times x for each worker.")

    # No gain is assumed from overlap, nor from machines with more cores than this one.
    machines, size, columns, network = 32, 1e12, 707_000, 1.25e9
    for chunk in (2**27, 2**30):
        parts = {
            "reading": size / machines / (whole.nbytes / memory),
            "vectors": vectors * 4 * columns * machines / network,
            "scheduling": fixed * machines / workers + per_chunk * size / chunk,
        }
        shares = ", ".join(f"{name} {part:.1f} s" for name, part in parts.items())
        total = f"{sum(parts.values()):.1f} s an iteration"
        print(
            f"Projection, 1 TB on 32 machines in chunks of {chunk >> 20} MiB: {total} ({shares})."
        )


if __name__ == "__main__":
    for group in sys.argv[1:] or ["narrow", "files", "cluster"]:
        {"narrow": narrow, "files": files, "cluster": cluster}[group]()
