"""One `vm serve` for all these tests. Flows that the tests call in this process report to its server."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

import httpx
import matplotlib
import pandas as pd
import pytest

import vm.flows
from vm.simulate import simulate

vm.flows.quiet_console()
_HOME = tempfile.TemporaryDirectory()  # Prefect makes its home as soon as a test module imports it
os.environ["PREFECT_HOME"] = _HOME.name

VM = [sys.executable, "-c", "from vm.cli import main; main()"]
MARKUP = "<img src=x>"
_HTTP = httpx.Client(timeout=120, trust_env=False, headers={"connection": "close"})


def until(find, what):
    """Poll until `find` gives something. The deadline only keeps a broken test from hanging."""
    deadline = time.monotonic() + 120
    while not (found := find()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what}"
        time.sleep(0.3)
    return found


@dataclass
class Served:
    config: Path
    home: Path  # the user's, not PREFECT_HOME
    port: int
    process: subprocess.Popen | None = None
    beside: subprocess.CompletedProcess | None = None  # a `vm run` that started at the same time

    until = staticmethod(until)

    @property
    def address(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def environment(self):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
        return inherited | {"HOME": str(self.home), "MPLCONFIGDIR": matplotlib.get_cachedir()}

    @property
    def output(self):
        return self.config.with_name("output.txt").read_text()

    def start(self, *options, code=VM[-1], **variables):
        with self.config.with_name("output.txt").open("w") as output:
            self.process = subprocess.Popen(
                [*VM[:-1], code, "serve", self.config, "--port", str(self.port), *options],
                env=self.environment | variables,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def command(self, *arguments, code=VM[-1], **variables):
        """Start `vm` as the same user. Unless it is told of this server, it starts another."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([*VM[:-1], code, *arguments], env=self.environment | variables, **pipes)

    def wait_for(self, text):
        until(lambda: text in self.output or self.process.poll() is not None, text)
        assert text in self.output

    def signal(self, number, *, send=os.kill):
        from prefect.events.worker import EventsWorker
        from prefect.logging.handlers import APILogWorker

        APILogWorker.drain_all()
        EventsWorker.drain_all()
        send(self.process.pid, number)
        return self.process.wait()

    def is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def post(self, path, **body):
        return self.request("POST", path, **body).json()

    def request(self, method, path, **body):
        """Send a request once, as the UI does. Prefect's client would try again after a 503."""
        return _HTTP.request(method, f"{self.address}/api/{path}", json=body).raise_for_status()

    def runs(self, name):
        """Return the flow runs whose name contains `name`, oldest first."""
        return self.post("flow_runs/filter", flow_runs={"name": {"like_": name}}, sort="START_TIME_ASC")

    def deployment(self, flow, step="served"):
        names = {"flows": {"name": {"any_": [flow]}}, "deployments": {"name": {"any_": [step]}}}
        return self.post("deployments/filter", **names)[0]

    def events(self, step):
        found = self.post("events/filter", filter={"resource": {"id": [f"vm.step.{step}"]}})["events"]
        return [event["event"] for event in found]

    def log(self, run):
        """Return the messages of a run's log, once it is complete."""

        def whole():
            lines = self.post("logs/filter", logs={"flow_run_id": {"any_": [run["id"]]}})
            is_over = any("Finished" in line["message"] and not line["task_run_id"] for line in lines)
            return is_over and [line["message"] for line in lines]

        return until(whole, "the log")

    def within(self, run, kind):
        """Return a flow run's `task_runs` or `artifacts`."""
        return self.post(f"{kind}/filter", flow_runs={"id": {"any_": [run["id"]]}})


def write_step(folder, name, extra_config="", change=lambda fab: fab):
    """Write a step with a wafer every eight minutes from 2025-01-06 00:04, and results an hour later."""
    fab = simulate(wafers=150, share=0.15)
    times = pd.Series(pd.date_range("2025-01-06 00:04", periods=150, freq="8min"), fab.summary["wafer"])
    summary = fab.summary.assign(processed_at=times.to_numpy())
    metrology = fab.metrology.assign(measured_at=fab.metrology["wafer"].map(times) + pd.Timedelta("1h"))
    fab = change(replace(fab, summary=summary, metrology=metrology))
    config = fab.write(folder, layout="summary", extra_config=extra_config)
    config.write_text(config.read_text().replace('"polish"', f'"{name}"'))
    return config


@pytest.fixture
def step(tmp_path):
    """Return a function that writes a small simulated process step, and returns its config's path."""
    return lambda name, *args, **kwargs: write_step(tmp_path / name, name, *args, **kwargs)


def with_markup(fab):
    """Put markup in the tools' names, and in the wafers of measurements that will match no run."""
    metrology = fab.metrology.copy()
    metrology.loc[metrology.index[0], "wafer"] = f"{MARKUP} **b** | [c](d)"
    metrology.loc[metrology.index[1], "wafer"] = "http://a.test/b c@d.test"
    return replace(fab, summary=fab.summary.assign(tool=fab.summary["tool"] + MARKUP), metrology=metrology)


def with_late_wafer(fab):
    """Process the last unmeasured wafer five days later, to give a backfill thousands of cut-offs."""
    summary = fab.summary.copy()
    last = summary.index[~summary["wafer"].isin(fab.metrology["wafer"])][-1]
    summary.loc[last, "processed_at"] += pd.Timedelta(days=5)
    return replace(fab, summary=summary)


def write_older_prefect(folder):
    """Write the home of another Prefect, whose profile names a second, empty database."""
    folder.mkdir(parents=True)
    for name in ("prefect.db", "named.db"):
        (folder / name).touch()
    (folder / "profiles.toml").write_text(
        f'active = "old"\n[profiles.old]\nPREFECT_SERVER_ALLOW_EPHEMERAL_MODE = "true"\n'
        f'PREFECT_API_DATABASE_CONNECTION_URL = "sqlite+aiosqlite:///{folder}/named.db"'
    )


@pytest.fixture(scope="session")
def served(tmp_path_factory):
    """Start `vm serve` for a new user together with a `vm run`, so that two servers set up one database."""
    folder = tmp_path_factory.mktemp("served")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    config = write_step(
        folder / "served",
        "served",
        '[schedule]\ncron = "* * * * *"',
        lambda fab: with_markup(with_late_wafer(fab)),
    )
    (config.parent / "sensors/www.e.test.parquet").write_text("no table")
    os.utime(config.parent / "sensors/www.e.test.parquet", (0, 0))  # or it may still be being copied
    write_older_prefect(folder / "home/.prefect")
    served = Served(config, folder / "home", port)
    served.start()
    try:
        command = [*VM, "run", write_step(folder / "beside", "beside")]
        served.beside = subprocess.run(command, env=served.environment, capture_output=True, text=True)
        served.wait_for(f"Prefect UI: {served.address}")
        yield served
    finally:
        code = served.signal(signal.SIGINT)
    assert (code, served.is_listening()) == (0, False)
    assert served.output.endswith("Stopped.\n")
    assert "Traceback" not in served.output


@pytest.fixture
def server(served, monkeypatch):
    """Yield `served`, with this process pointed at it."""
    monkeypatch.setenv("PREFECT_API_URL", f"{served.address}/api")
    from prefect import settings

    with settings.temporary_settings({settings.PREFECT_API_URL: f"{served.address}/api"}):
        yield served
