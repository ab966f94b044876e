"""Taking in the CMP data from a disk, a bucket, a database and a Delta table; and that all give the same.

python benchmarks/sources.py DATA s3://BUCKET/NEW-FOLDER postgresql://.../EMPTY-DATABASE
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import pandas as pd
from deltalake import write_deltalake

from vm.config import Config, parse_location
from vm.pipeline import export, jobs
from vm.pipeline.updating import update
from vm.remote.buckets import Bucket
from vm.remote.databases import connected

KEY = ["WAFER_ID", "STAGE"]
SENSORS = {"key": KEY, "time": "TIMESTAMP", "step": "CHAMBER", "tool": "CHAMBER", "context": "STAGE"}
LOT = 25

Add = Callable[[str, pd.DataFrame], None]


def to_database(address: str, rows: pd.DataFrame) -> None:
    with connected(address, "benchmark") as connection:
        rows[:0].to_sql("fdc", connection, index=False, if_exists="append")
        with connection.connection.cursor().copy("COPY fdc FROM STDIN CSV") as copy:
            copy.write(rows.to_csv(index=False, header=False))
        connection.connection.commit()


def seconds_to_take_in(config: Config) -> float:
    started = time.perf_counter()
    update(config, lambda store: (jobs.ingest(config, store), store.commit()))
    return time.perf_counter() - started


def main(data: Path, bucket: str, database: str, scratch: Path) -> None:
    files = [pd.read_parquet(file) for file in sorted(data.glob("cmp/traces/*"))]
    traces = pd.concat([file for file in files if len(file)], ignore_index=True)
    results = pd.concat(map(pd.read_csv, sorted(data.glob("cmp/metrology/*.csv"))))
    results.sample(frac=0.1, random_state=0).to_parquet(scratch / "results.parquet")
    started = traces.groupby(KEY)["TIMESTAMP"].transform("min")
    is_new = started >= started.drop_duplicates().nlargest(LOT).min()
    days = {str(day): rows for day, rows in traces[~is_new].groupby(traces["TIMESTAMP"] // 86_400)}
    (scratch / "fdc").mkdir()
    remote = Bucket(parse_location(bucket))
    sources: dict[str, tuple[dict[str, str], Add]] = {
        "Disk": ({"path": "fdc"}, lambda name, rows: rows.to_parquet(scratch / f"fdc/{name}.parquet")),
        "Bucket": (
            {"path": f"{bucket}/fdc"},
            lambda name, rows: remote.write(f"fdc/{name}.parquet", rows.to_parquet()),
        ),
        "Delta table": (
            {"path": "lake"},
            lambda _, rows: write_deltalake(scratch / "lake", rows.reset_index(drop=True), mode="append"),
        ),
        "PostgreSQL": (
            {"database": database, "query": "SELECT * FROM fdc"},
            lambda _, rows: to_database(database, rows),
        ),
    }
    print("| Source | All of it | Nothing new | One new lot | Estimates |\n|---|---|---|---|---|")
    expected = None
    for name, (place, add) in sources.items():
        sections = {
            "store": f"{bucket}/store" if name == "Bucket" else name,
            "sensors": place | SENSORS | {"ignore": ["MACHINE_ID", "MACHINE_DATA"]},
            "metrology": {"path": "results.parquet", "targets": "AVG_REMOVAL_RATE"},
        }
        config = Config.model_validate({"name": "cmp"} | sections, context={"folder": scratch})
        for day, rows in days.items():
            add(day, rows)
        times = [seconds_to_take_in(config), seconds_to_take_in(config)]
        add("new", traces[is_new])
        times.append(seconds_to_take_in(config))
        jobs.run(config)
        estimates = export.estimates(config).drop(columns=["known_at", "model"])
        expected = estimates if expected is None else expected
        verdict = "the same" if estimates.equals(expected) else "DIFFERENT"
        print(f"| {name} | {' | '.join(f'{t:.1f} s' for t in times)} | {verdict} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), sys.argv[2], sys.argv[3], Path(folder))
