# builds: numpy_peer
"""Real NumPy writes arrays; Fulgur reads and writes them again; NumPy must find the same."""

import itertools
import subprocess
import tempfile
from pathlib import Path

import numpy as np

PEER = Path(__file__).resolve().parents[2] / "build/dev/tests/io/numpy_peer"
TYPES = ["b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
REFUSED = {
    "Python objects": np.array([[1], [2, 3]], dtype=object),
    "text": np.array(["cat", "dog"]),
    "structured": np.zeros(2, dtype=[("größe", "f4"), ("名", "i4")]),
    "dates": np.array(["2020-01-01"], dtype="datetime64[D]"),
    "LibTorch does not support": np.zeros(2, dtype=np.longdouble),
}


def assorted_arrays():
    random = np.random.default_rng(0)
    # The last shape is large enough to be mapped.
    shapes = [(), (0,), (3, 0, 2), (5,), (2, 3, 4), (1100, 1000)]
    for code, endian, order, shape in itertools.product(TYPES, "<>", "CF", shapes):
        if shape == shapes[-1] and code not in ("u1", "f4"):
            continue
        values = random.uniform(0, 100, shape)
        if code[0] == "c":
            values = values + 1j * random.uniform(0, 100, shape)
        yield np.array(values > 50 if code == "b1" else values, dtype=endian + code, order=order)


def write_files(folder):
    arrays = {f"a{i}": array for i, array in enumerate(assorted_arrays())}
    files = {"stored.npz": arrays, "deflated.npz": arrays}
    np.savez(folder / "stored.npz", **arrays)
    np.savez_compressed(folder / "deflated.npz", **arrays)
    for (name, array), major in zip(arrays.items(), itertools.cycle([1, 2, 3, 1, 2])):
        with (folder / f"{name}.npy").open("wb") as file:
            np.lib.format.write_array(file, array, version=(major, 0))
        files[f"{name}.npy"] = {"array": array}
    for cause, array in REFUSED.items():
        with (folder / f"{cause}.npy").open("wb") as file:
            np.lib.format.write_array(file, array, version=(3, 0))
    return files


def main():
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        files = write_files(folder)
        out = folder / "out"
        subprocess.run([PEER, out, *folder.iterdir()], check=True, cwd=folder)
        for name, arrays in files.items():
            assert not (out / name / "error").exists(), (out / name / "error").read_text()
            for key, array in arrays.items():
                [back] = np.load(out / name / f"predictions.{key}.npy")
                native = array.astype(array.dtype.newbyteorder("="))
                np.testing.assert_array_equal(back, native, f"{key} in {name}", strict=True)
        for cause in REFUSED:
            error = (out / f"{cause}.npy" / "error").read_text()
            assert cause in error.split('.npy"')[1], error
    count = sum(map(len, files.values()))
    print(f"NumPy {np.__version__}: {count} arrays came back equal; {len(REFUSED)} were refused")


if __name__ == "__main__":
    main()
