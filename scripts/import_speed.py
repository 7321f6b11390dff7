"""Time `rbi import` on a synthetic log of each format: python scripts/import_speed.py"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet


def write_logs(folder: Path, rows: int, length: int) -> None:
    """Write the same shuffled transitions, with observations of 8 numbers, in every format."""
    rng = np.random.default_rng(0)
    index, states = rng.permutation(rows), rng.normal(size=(2 * rows, 8)).astype(np.float32)
    episode, step = np.divmod(index, length)
    vectors = {"obs": states[index + episode], "next_obs": states[index + episode + 1]}
    scalars = {"episode": episode, "step": step, "terminated": step == length - 1}
    scalars |= {"action": rng.integers(4, size=rows), "reward": rng.normal(size=rows)}
    np.savez(folder / "arrays.npz", allow_pickle=False, **scalars, **vectors)
    numbered = {f"{name}_{i}": values[:, i] for name, values in vectors.items() for i in range(8)}
    pyarrow.csv.write_csv(pa.table(scalars | numbered), folder / "numbered.csv")
    lists = {name: pa.FixedSizeListArray.from_arrays(v.ravel(), 8) for name, v in vectors.items()}
    pyarrow.parquet.write_table(pa.table(scalars | lists), folder / "lists.parquet")
    joined = {
        name: pc.binary_join(v.cast(pa.list_(pa.string())), ", ") for name, v in lists.items()
    }
    cells = {name: pc.binary_join_element_wise("[", v, "]", "") for name, v in joined.items()}
    pyarrow.csv.write_csv(pa.table(scalars | cells), folder / "lists.csv")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--length", type=int, default=100, help="the steps of an episode")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_logs(Path(folder), arguments.rows, arguments.length)
        for file in sorted(Path(folder).iterdir()):
            command = [sys.executable, "-m", "rbi", "import", str(file), "--out", f"{file}-data"]
            start = time.perf_counter()
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            print(f"{file.name}: {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main()
