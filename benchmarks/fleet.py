"""Time one hourly run of each of twenty process steps: served together, and then all in one `vm run`."""

import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from vm.config import load_config
from vm.pipeline import jobs
from vm.simulate import simulate

STEPS = 20
WAFERS = 1200
NEW_WAFERS = 6  # an hour's worth
VM = [sys.executable, "-c", "from vm.cli import main; main()"]


def step_with_news(folder: Path) -> Path:
    """A simulated step whose store is up to date but for its last hour."""
    fab = simulate(wafers=WAFERS)
    config = fab.write(folder, extra_config='[schedule]\ncron = "0 0 1 1 *"')  # only the first run counts
    newest = max((folder / "sensors").iterdir())
    samples = pd.read_parquet(newest)
    samples[~samples["wafer"].isin(fab.summary["wafer"].tail(NEW_WAFERS))].to_parquet(newest)
    jobs.run(load_config(config))
    samples.to_parquet(newest)
    return config


def copies(config: Path, folder: Path) -> list[Path]:
    paths = [shutil.copytree(config.parent, folder / str(number)) / config.name for number in range(STEPS)]
    for number, path in enumerate(paths):
        path.write_text(config.read_text().replace('"polish"', f'"step-{number}"'))
    return paths


@contextmanager
def measured(what: str) -> Iterator[None]:
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    yield
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_s = sum(after[:2]) - sum(before[:2])
    print(f"{what}: {time.monotonic() - started:.0f} s, {cpu_s:.0f} s of CPU, load {os.getloadavg()[0]:.1f}")


def serve_once(configs: list[Path], environment: dict[str, str]) -> None:
    command = [*VM, "serve", *configs, "--port", "0"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as serving:
        try:
            endings = (line for line in serving.stdout if line.startswith("step-"))
            for _ in configs:
                ending = next(endings)
                assert ": Completed" in ending, ending
        finally:
            serving.terminate()
            serving.communicate()


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
        environment["PREFECT_HOME"] = str(folder / "prefect")
        config = step_with_news(folder / "step")
        served, together = copies(config, folder / "served"), copies(config, folder / "together")

        def run(*configs: Path) -> None:
            subprocess.run([*VM, "run", *configs], env=environment, check=True, capture_output=True)

        def database_kb() -> float:
            return sum(path.stat().st_size for path in (folder / "prefect").glob("prefect.db*")) / 1e3

        print(f"{STEPS} steps of {WAFERS:,} wafers, {NEW_WAFERS} of them new; {os.cpu_count()} cores")
        with measured("vm run, one step, on a new Prefect home"):
            run(config)
        with measured("vm run, one step with nothing new"):
            run(config)
        size_kb = database_kb()
        with measured(f"vm serve, a run of each of {STEPS} steps"):
            serve_once(served, environment)
        print(f"Prefect's database grew by {(database_kb() - size_kb) / STEPS:.0f} KB a run")
        with measured(f"vm run, {STEPS} steps in one process"):
            run(*together)
        print(f"Largest process: {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e3:.0f} MB")


if __name__ == "__main__":
    main()
