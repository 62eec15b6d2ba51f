"""`ampkit recover` in a fresh process, against a script that calls each format's own reader."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from harness import seconds

import ampkit as ak

READERS = {
    "npy": "import numpy as np; A = np.load(path)",
    "npz": "import numpy as np; A = np.load(path)['x']",
    "mat": "import scipy.io; A = scipy.io.loadmat(path)['x']",
    "h5": "import h5py; A = h5py.File(path)['x'][()]",
    "mtx": "import scipy.io; A = scipy.io.mmread(path)",
    "csv": "import numpy as np; A = np.loadtxt(path, delimiter=',')",
    "png": "import numpy as np, PIL.Image; A = np.array(PIL.Image.open(path))",
    "tif": "import tifffile; A = tifffile.imread(path)",
}
SOLVE = "import numpy as np, ampkit; np.save(out, ampkit.recover(A, np.load(y)).x)"


def python(*arguments):
    return partial(subprocess.run, [sys.executable, *map(str, arguments)], check=True)


def row(folder, extension, n, d):
    path, y, out = folder / f"A.{extension}", folder / "y.npy", folder / "x.npy"
    rng = np.random.default_rng(0)
    ak.files.write(path, rng.normal(size=(n, d)))
    z = ak.files.read(path) @ ak.priors.BernoulliGaussian(0.1).sample(d, rng)
    np.save(y, z + 0.01 * z.std() * rng.normal(size=n))
    names = {"path": str(path), "y": str(y), "out": str(out)}
    reads = seconds(
        partial(ak.files.read, path), partial(exec, READERS[extension], names), repeats=3, rest=0
    )
    cold = ["", ""]
    if extension != "png" or n < 1000:  # a large matrix of positive shades only times the solver
        command = python("-m", "ampkit", "recover", path, y, "-o", out, "-q")
        script = f"path, y, out = {[str(path), str(y), str(out)]}"
        script = python("-c", f"{script}; {READERS[extension]}; {SOLVE}")
        cold = [f"{t:.2f} s" for t in seconds(command, script, repeats=3, rest=0)]
    cells = [extension, f"{n} x {d}", *(f"{1e3 * t:.1f} ms" for t in reads), *cold]
    print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    print("| Format | A | files.read | Library | Command | Script |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        for extension in sys.argv[1:] or READERS:
            for size in [(100, 200), (2000, 4400)]:
                row(Path(name), extension, *size)
