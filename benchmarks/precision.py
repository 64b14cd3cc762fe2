"""How far bfloat16 moves the mean test loss, beside the spread between seeds.

python -m benchmarks.precision FLOAT32_RUNS.csv BFLOAT16_RUNS.csv
"""

import sys

import pandas as pd

CELL = ["dataset", "model", "optimizer"]


def main(exact_path: str, rounded_path: str) -> None:
    exact, rounded = (
        pd.read_csv(path).set_index([*CELL, "seed"])["mean_test_loss"] for path in (exact_path, rounded_path)
    )
    by_cell = exact.groupby(CELL)
    shift = (rounded - exact).groupby(CELL)
    table = {
        "float32": by_cell.mean(),
        "spread": by_cell.std(),
        "shift": shift.mean(),
        "its error": shift.sem(),
    }
    print(pd.DataFrame(table).round(4).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
