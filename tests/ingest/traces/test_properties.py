"""However the same rows are delivered, the result is the same to the last bit."""

import numpy as np
import pandas as pd
import pytest

from vm.ingest.formats import readers
from vm.ingest.traces import chunks, scanning


def history(random):
    """Traces with pauses, ties, gaps in the data, rework and dead runs; and their number of runs."""
    parts = []
    for run in range(20):
        size = int(random.integers(1, 90))
        seconds = random.choice([0, 0.25, 1, 400], size, p=[0.1, 0.43, 0.45, 0.02]).cumsum()
        rows = {
            "wafer": f"{run % 14:03}",
            "time": pd.Timestamp("2025-03-14") + pd.to_timedelta(run * 20_000 + seconds, unit="s"),
            "chamber": np.sort(random.integers(1, 4, size)),
            "power": np.where(random.random(size) < 0.1, -9999, random.normal(1500, 20, size)),
            "flow": random.normal(0, 1, size).round() * np.where(random.random(size) < 0.1, np.nan, 1),
            "gas": random.choice(["Ar", "N2"], size),
        }
        parts.append(pd.DataFrame(rows | ({"power": np.nan, "flow": np.nan} if run == 7 else {})))
    sites = [
        {"wafer": rows["wafer"][0], "at": rows["time"].max() + pd.Timedelta(hours=hours), "x": x}
        for rows in parts[::3]
        for hours in (1, 3)
        for x in range(5)
    ]
    return pd.concat(parts, ignore_index=True), pd.DataFrame(sites).assign(
        depth=random.normal(9, 1, len(sites))
    )


def scattered(rows, random, *, is_shuffled):
    rows = rows.sample(frac=1, random_state=random) if is_shuffled else rows
    cuts = [0, *np.sort(random.integers(0, len(rows), 3)), len(rows)]
    parts = [rows[start:stop] for start, stop in zip(cuts, cuts[1:], strict=False)]  # noqa: RUF007
    return [
        part[random.permutation(part.columns)]
        for part in (*parts, rows.sample(frac=0.2, random_state=random))
    ]


@pytest.mark.parametrize("seed", range(2))
def test_splitting_shuffling_and_repeating_change_nothing(fab, seed, monkeypatch):
    random = np.random.default_rng(seed)
    traces, sites = history(random)
    fab.set(
        sensors={"step": "chamber", "tool": "chamber"},
        metrology={"time": "at", "site": ["x"], "spread": ["depth"]},
    )
    fab.write("fdc/all.parquet", traces)
    fab.write("lab/all.parquet", sites)
    fab.take_in()
    assert (len(fab.runs), fab.quarantine.query("kind == 'run'")["count"].sum()) == (19, 1)

    at_once, one_by_one = fab.another(), fab.another()
    files = [
        (f"{folder}/{place}.{random.choice(['csv', 'parquet'])}", part)
        for folder, rows in (("fdc", traces), ("lab", sites))
        for place, part in enumerate(scattered(rows, random, is_shuffled=seed % 2))
    ]
    for turn, place in enumerate([0, *random.permutation(range(1, len(files)))]):
        at_once.write(*files[place])
        one_by_one.write(*files[place])
        if turn % 3 == 0:
            one_by_one.take_in()
    # Small chunks put these few rows through all that a huge file goes through.
    monkeypatch.setattr(chunks, "CHUNK_CELLS", 3000)
    monkeypatch.setattr(readers.Reader, "batch_cells", 1000)
    at_once.take_in()
    for other in (at_once, one_by_one):
        other.assert_same(fab)
        assert other.quarantine.query("kind == 'run'")["key"].tolist() == ["007"]
    assert at_once.versions["run_id"].equals(fab.versions["run_id"])


def test_a_run_cut_by_the_end_of_a_chunk_is_whole(fab, monkeypatch):
    rows = fab.traces([f"W{n}" for n in range(300)], samples=70)
    fab.write("fdc/a.parquet", rows)
    monkeypatch.setattr(chunks, "CHUNK_CELLS", 100_000)
    monkeypatch.setattr(chunks, "_EDGE_ROWS", 1)
    monkeypatch.setattr(readers.Reader, "batch_cells", 20_000)
    fab.take_in()
    assert fab.versions["samples"].tolist() == [70] * 300
    assert fab.runs["power||median"].equals(rows.groupby("wafer")["power"].median())


def test_a_large_preview_keeps_only_the_means(fab, monkeypatch):
    rows = fab.traces()
    fab.write("fdc/a.parquet", rows[:9])
    fab.write("fdc/b.parquet", rows[9:])
    monkeypatch.setattr(chunks, "CHUNK_CELLS", 40)
    monkeypatch.setattr(scanning, "_PREVIEW_CELLS", 10)
    assert any("only the sensors' means" in note for note in fab.take_in(is_preview=True).notes)
    assert list(fab.runs.filter(like="|")) == ["flow||mean", "power||mean"]
    assert fab.runs["power||mean"].tolist() == pytest.approx(rows.groupby("wafer")["power"].mean().tolist())


def test_later_runs_do_not_change_earlier_ones(fab):
    traces, _ = history(np.random.default_rng(0))
    is_later = traces["time"] > traces["time"].min() + pd.Timedelta(seconds=199_000)
    other = fab.another()
    fab.write("fdc/a.csv", traces[~is_later])
    other.write(
        "fdc/a.csv", pd.concat([traces[~is_later], traces[is_later].assign(power="off", gas=3, new=1)])
    )
    fab.take_in()
    other.take_in()
    earlier = other.versions[other.versions["run_id"].isin(fab.versions["run_id"])].dropna(axis=1, how="all")
    pd.testing.assert_frame_equal(earlier.reset_index(drop=True), fab.versions, check_exact=True)
