"""A real MinIO and a real PostgreSQL on loopback. Where one is not installed, its tests are skipped."""

import contextlib
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import httpx
import psycopg
import pytest

import vm
from vm.simulate import simulate

KEY, SECRET, PASSWORD = "vm-test-key", "s3cr3t-of-the-bucket", "p@ss/w0rd%of:the#database"


class Server:
    """A process that can go away, and come back on its port."""

    def __init__(self, command, is_ready, **options):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.command, self.is_ready, self.options = command, is_ready, options

    def start(self):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(self.command(self.port), **quiet, **self.options)
        for _ in range(600):
            with contextlib.suppress(httpx.TransportError, psycopg.OperationalError):
                if self.is_ready(self.port):
                    return self
            time.sleep(0.1)
        raise TimeoutError(self.command(self.port)[0])

    def stop(self):
        self.process.send_signal(2)
        self.process.wait()

    @contextlib.contextmanager
    def away(self):
        self.stop()
        try:
            yield
        finally:
            self.start()


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    if not (program := shutil.which("minio")):
        pytest.skip("minio is not on the PATH")
    folder = tmp_path_factory.mktemp("minio")
    (folder / "data/fab").mkdir(parents=True)  # a bucket
    settings = {"ROOT_USER": KEY, "ROOT_PASSWORD": SECRET, "UPDATE": "off", "BROWSER": "off"}
    server = Server(
        lambda port: [program, "server", "--address", f"127.0.0.1:{port}", folder / "data"],
        lambda port: httpx.get(f"http://127.0.0.1:{port}/minio/health/cluster", trust_env=False).is_success,
        env={"HOME": str(folder), "PATH": os.environ["PATH"]}
        | {f"MINIO_{name}": value for name, value in settings.items()},
    )
    yield server.start()
    server.stop()


@pytest.fixture
def bucket(minio, monkeypatch):
    """The address of an empty folder. Keys, region and endpoint are explicit, so nothing else is tried."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    settings = {"ACCESS_KEY_ID": KEY, "SECRET_ACCESS_KEY": SECRET, "REGION": "us-east-1"}
    settings |= {"ENDPOINT_URL": f"http://127.0.0.1:{minio.port}", "EC2_METADATA_DISABLED": "true"}
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    return f"s3://fab/{secrets.token_hex(4)}"


@pytest.fixture(scope="session")
def postgres():
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if not initdb:
        pytest.skip("PostgreSQL is not installed")
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(PASSWORD)
        shutil.chown(folder, user or os.geteuid())
        options = [
            "-U",
            "fab",
            "-A",
            "scram-sha-256",
            "--pwfile",
            "password",
            "-E",
            "UTF8",
            "--no-sync",
            "data",
        ]
        subprocess.run([initdb, *options], cwd=folder, user=user, check=True, capture_output=True)
        server = Server(
            lambda port: [
                Path(initdb).with_name("postgres"),
                *f"-D data -F -h 127.0.0.1 -p {port} -k {folder}".split(),
            ],
            lambda port: (
                psycopg.connect(f"postgresql://fab@127.0.0.1:{port}/postgres", password=PASSWORD).close()
                or True
            ),
            cwd=folder,
            user=user,
        )
        yield server.start()
        server.stop()


@pytest.fixture
def postgres_address(postgres, monkeypatch):
    """Of an empty database, with its password in the environment."""
    name, address = f"fab_{secrets.token_hex(4)}", f"127.0.0.1:{postgres.port}"
    with psycopg.connect(
        f"postgresql://fab@{address}/postgres", password=PASSWORD, autocommit=True
    ) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    monkeypatch.setenv("FAB_PASSWORD", PASSWORD)
    return f"postgresql://fab:${{FAB_PASSWORD}}@{address}/{name}"


@pytest.fixture(params=["postgresql", "sqlite"])
def database(request, tmp_path):
    return (
        request.getfixturevalue("postgres_address")
        if request.param == "postgresql"
        else f"sqlite:///{tmp_path}/fab.db"
    )


@pytest.fixture(scope="session")
def line():
    return simulate(wafers=60, share=0.3, tools=1, recipes=1)


@pytest.fixture(scope="session")
def from_files(line, tmp_path_factory):
    """The estimates that local files give."""
    step = vm.Step(line.write(tmp_path_factory.mktemp("local")))
    step.run()
    return step.estimates().drop(columns=["known_at", "model"])


@pytest.fixture
def step_with(line, tmp_path):
    """The line's step, with some lines of its config replaced."""

    def configure(sensors=None, metrology=None, store=None):
        path = line.write(tmp_path / "step")
        text = path.read_text()
        replaced = {
            'path = "sensors/*.parquet"': sensors,
            'path = "metrology/*.parquet"': metrology,
            'store = "store"': store,
        }
        for old, new in replaced.items():
            text = text.replace(old, new or old)
        path.write_text(text)
        return vm.Step(path)

    return configure
