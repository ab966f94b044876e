"""Time `vm validate` against a plain pandas groupby on CSV files and long tables, small and large.

python benchmarks/formats.py  # on the simulated traces of traces.py
"""

import tempfile
from pathlib import Path

from measuring import apart, measure
from traces import CONFIG, GROUPBY, VALIDATE, set_up, write_file

# The form, the samples, and how many files hold them.
CASES = [
    ("csv", 10_000, 1),
    ("csv", 340_000, 1_000),
    ("csv", 970_000, 1),
    ("long", 10_000, 1),
    ("long", 500_000, 5),
]
LONG = 'long = { name = "variable", value = "value" }\nignore ='
PEERS = {
    "csv": GROUPBY.replace("read_parquet", "read_csv").replace("*.parquet", "*.csv"),
    "long": GROUPBY.replace('"CHAMBER"])[list(traces.columns[6:])]', '"CHAMBER", "variable"])["value"]'),
}


def write_case(folder: Path, form: str, samples: int, files: int) -> None:
    import polars as pl

    write_file(set_up(folder), 0)
    whole = folder / "traces/000.parquet"
    traces = pl.read_parquet(whole).head(samples)
    whole.unlink()
    for number, part in enumerate(traces.iter_slices(samples // files)):
        if form == "csv":
            part.write_csv(folder / f"traces/{number}.csv")
        else:
            part.unpivot(index=part.columns[:6]).write_parquet(folder / f"traces/{number}.parquet")
    measured = pl.read_csv(folder / "metrology/000.csv").join(traces, on="WAFER_ID", how="semi")
    measured.write_csv(folder / "metrology/000.csv")
    config = CONFIG.replace("*.parquet", "*.csv") if form == "csv" else CONFIG.replace("ignore =", LONG)
    (folder / "vm.toml").write_text(config)


def main() -> None:
    print("| Form | Samples of 19 sensors | Files | vm validate | CPU | Peak | pandas groupby | CPU | Peak |")
    print("|---|---|---|---|---|---|---|---|---|")
    for form, samples, files in CASES:
        with tempfile.TemporaryDirectory() as scratch:
            apart(write_case, Path(scratch), form, samples, files)
            costs = [measure(code, Path(scratch)) for code in (VALIDATE, PEERS[form])]
        cells = " | ".join(f"{c.seconds:.1f} s | {c.cpu_seconds:.1f} s | {c.peak_gb:.2f} GB" for c in costs)
        print(f"| {form} | {samples:,} | {files:,} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
