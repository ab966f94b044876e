"""A Prefect process worker that has nothing of a step but its config: no file, and no key."""

import os
import subprocess
import sys

import pandas as pd
import pytest

import vm
from vm.config import parse_location
from vm.remote.buckets import Bucket
from vm.remote.databases import connected

pytestmark = pytest.mark.xdist_group("remote")

# It moves the secrets from its environment into blocks, and then starts the worker.
FLEET = """
import asyncio, os, sys
import vm.flows
from prefect import get_client
from prefect.blocks.system import Secret
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.workers.process import ProcessWorker
from vm.flows.connection import connected

config, *variables = sys.argv[1:]
keys = [os.environ.pop(variable) for variable in variables]
with connected(), get_client(sync_client=True) as client:
    for number, key in enumerate(keys):
        Secret(value=key).save(f"key-{number}")
    template = ProcessWorker.get_default_base_job_template()
    client.create_work_pool(WorkPoolCreate(name="vm", type="process", base_job_template=template))
    deployment = client.create_deployment(
        client.create_flow_from_name("vm-run"), "remote", entrypoint="vm.flows.jobs.run", pull_steps=[],
        work_pool_name="vm", parameters={"config": config},
    )
    run = client.create_flow_run_from_deployment(deployment)
    asyncio.run(ProcessWorker("vm").start(run_once=True))
    print(client.read_flow_run(run.id).state.name, len(client.read_artifacts()), "artifacts")
"""


def test_a_worker_runs_a_remote_step_with_keys_from_blocks_and_shows_none(
    bucket, postgres_address, line, step_with, from_files, tmp_path
):
    Bucket(parse_location(f"{bucket}/fdc/all.parquet")).write("", line.traces.to_parquet(index=False))
    with connected(postgres_address, "test") as connection:
        line.metrology.to_sql("results", connection, index=False)
        connection.commit()
    query = f'database = "{postgres_address}"\nquery = "SELECT * FROM results"'
    step = step_with(f'path = "{bucket}/fdc"', query, f'store = "{bucket}/store"')
    variables = "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "FAB_PASSWORD"
    blocks = "".join(f'{variable} = "key-{number}"\n' for number, variable in enumerate(variables))
    config = tmp_path / "vm.toml"
    config.write_text(f"{step.config.file.read_text()}\n[secrets]\n{blocks}")

    environment = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    done = subprocess.run(
        [sys.executable, "-c", FLEET, config, *variables],
        env=environment | {"PREFECT_HOME": str(tmp_path / "prefect")},
        capture_output=True,
    )
    assert done.stdout.endswith(b"Completed 7 artifacts\n"), done.stderr.decode()
    pd.testing.assert_frame_equal(vm.Step(config).estimates()[from_files.columns], from_files)
    kept = b"".join(path.read_bytes() for path in (tmp_path / "prefect").iterdir() if path.is_file())
    assert b"60 runs read" in kept
    for variable in variables:
        assert os.environ[variable].encode() not in kept + done.stdout + done.stderr
