"""What the flows cost: `vm run` with nothing new, and an hourly run of each of twenty process steps.

python benchmarks/fleet.py [--steps N] [FOLDER]

FOLDER is a checkout of another release, which then takes turns with this one. It needs Linux.
"""

import argparse
import ctypes
import os
import resource
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from statistics import median

WAFERS = 1200
NEW_WAFERS = 6  # an hour's worth
REPEATS = 5
VM = ["-c", "from vm.cli import main; main()"]
PR_SET_CHILD_SUBREAPER = 36


def write_step(folder: Path) -> None:
    """Write a simulated step whose last hour of samples waits in `new.parquet`."""
    import pandas as pd

    from vm.simulate import simulate

    fab = simulate(wafers=WAFERS)
    fab.write(folder, extra_config='[schedule]\ncron = "0 0 1 1 *"')  # only the first run counts
    newest = max((folder / "sensors").iterdir())
    samples = pd.read_parquet(newest)
    samples.to_parquet(folder / "new.parquet")
    samples[~samples["wafer"].isin(fab.summary["wafer"].tail(NEW_WAFERS))].to_parquet(newest)


class Release:
    """A checkout, with a Prefect home and stores of its own."""

    def __init__(self, checkout: Path, folder: Path) -> None:
        self.folder = folder
        self.config = folder / "step/vm.toml"
        self.database = folder / "prefect/prefect.db"
        dropped = ("PREFECT_", "PYTHONDONTWRITEBYTECODE")  # an installed package has its bytecode
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
        self.environment |= {"PYTHONPATH": str(checkout), "PREFECT_HOME": str(folder / "prefect")}

    def python(self, *arguments: object) -> list[str]:
        return [sys.executable, "-P", *map(str, arguments)]

    def run(self, *configs: Path) -> None:
        subprocess.run(
            self.python(*VM, "run", *configs), env=self.environment, check=True, capture_output=True
        )

    def steps_with_new_runs(self, name: str, count: int) -> list[Path]:
        """Return the configs of `count` copies of the step, each with an hour of new samples."""
        folders = [shutil.copytree(self.config.parent, self.folder / name / str(n)) for n in range(count)]
        for number, folder in enumerate(folders):
            (folder / "vm.toml").write_text(self.config.read_text().replace('"polish"', f'"step-{number}"'))
            shutil.copy(folder / "new.parquet", max((folder / "sensors").iterdir()))
        return [folder / "vm.toml" for folder in folders]

    def serve_once(self, configs: list[Path]) -> None:
        command = self.python(*VM, "serve", *configs, "--port", "0")
        wanted = self.count_runs("COMPLETED") + len(configs)
        with subprocess.Popen(command, env=self.environment, stdout=subprocess.DEVNULL) as serving:
            try:
                while self.count_runs("COMPLETED") < wanted:
                    assert serving.poll() is None, "vm serve has ended"
                    assert not self.count_runs("FAILED") + self.count_runs("CRASHED"), "a run has failed"
                    time.sleep(0.2)
            finally:
                serving.terminate()

    def count_runs(self, state: str) -> int:
        """Count the flow runs in a state. Not every release prints how its runs end."""
        with closing(sqlite3.connect(self.database)) as database:
            return database.execute("SELECT count(*) FROM flow_run WHERE state_type = ?", [state]).fetchone()[
                0
            ]

    @property
    def database_kb(self) -> float:
        return self.database.stat().st_size / 1e3


def cost(work: Callable[[], None]) -> tuple[float, float]:
    """Return the seconds that `work` takes, and the CPU seconds of every process that it started."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    started = time.monotonic()
    work()
    seconds = time.monotonic() - started
    with suppress(ChildProcessError):
        while os.wait():
            pass
    return seconds, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])


def report(job: str, costs: list[tuple[float, float]], steps: int = 1) -> None:
    cells = (f"{seconds / steps:.1f} s, {cpu_s / steps:.2f} s of CPU" for seconds, cpu_s in costs)
    print(f"| {job} | {' | '.join(cells)} | {os.getloadavg()[0]:.1f} |", flush=True)


def main(others: list[str], steps: int) -> None:
    # Adopt the processes that outlive their parents, or their CPU time would be missed.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    checkouts = [Path(__file__).parents[1], *map(Path, others)]
    with tempfile.TemporaryDirectory() as scratch:
        releases = [Release(path.resolve(), Path(scratch, str(n))) for n, path in enumerate(checkouts)]
        older = releases[-1]  # its simulator writes a config that both can read
        subprocess.run(
            older.python(__file__, "--write", f"{scratch}/step"), env=older.environment, check=True
        )
        for release in releases:
            shutil.copytree(f"{scratch}/step", release.config.parent)
        print(f"Steps of {WAFERS:,} wafers, {NEW_WAFERS} of them new; {os.cpu_count()} cores\n")
        print(f"| Job | {' | '.join(['This checkout', *others])} | Load |\n|{'---|' * (len(checkouts) + 2)}")

        runs = [partial(release.run, release.config) for release in releases]
        report("The first `vm run`, with a new `PREFECT_HOME`", list(map(cost, runs)))
        rounds = [list(map(cost, runs)) for _ in range(REPEATS)]
        medians = [tuple(map(median, zip(*costs, strict=True))) for costs in zip(*rounds, strict=True)]
        report("`vm run` with nothing new", medians)

        size_kb = releases[0].database_kb
        served = [
            partial(release.serve_once, release.steps_with_new_runs("served", steps)) for release in releases
        ]
        report(f"`vm serve` with {steps} steps, for each run", list(map(cost, served)), steps)
        growth_kb = (releases[0].database_kb - size_kb) / steps
        together = [
            partial(release.run, *release.steps_with_new_runs("together", steps)) for release in releases
        ]
        report(f"`vm run` with {steps} configs, for each", list(map(cost, together)), steps)
        print(f"\nThis checkout's Prefect database grew by {growth_kb:.0f} KB a served run.")
        print(f"Largest process: {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e3:.0f} MB")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--write"]:
        write_step(Path(sys.argv[2]))
    else:
        parser = argparse.ArgumentParser(description=__doc__)
        parser.add_argument("others", nargs="*", metavar="FOLDER")
        parser.add_argument("--steps", type=int, default=20)
        main(**vars(parser.parse_args()))
