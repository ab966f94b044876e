"""A fab's own flow around vm's: estimate, then list the wafers that are probably out of spec.

Run it with `python flows/hold_wafers.py CONFIG holds.csv`. The config needs `[specs]`.
"""

import sys
from pathlib import Path

import vm.flows  # noqa: F401  # first, so that Prefect starts with its telemetry off

# isort: split
from prefect import flow, task

from vm.config import load_config
from vm.flows.connection import connected
from vm.flows.jobs import run
from vm.pipeline.export import estimates, write_table


@task(name="List wafers to hold")
def list_holds(config: str, out: Path, risk: float) -> int:
    step = load_config(config)
    rows = estimates(step)
    chance = rows.filter(["out_of_spec", "site_out_of_spec"]).max(axis=1)
    holds = rows[rows["measured"].isna() & (chance >= risk)]
    write_table(holds, out, step)  # a real flow would call the MES here
    return len(holds)


@flow(name="hold-wafers")
def hold_wafers(config: str, out: Path, risk: float = 0.5) -> int:
    run(config)
    return list_holds(config, out, risk)


if __name__ == "__main__":
    with connected():
        hold_wafers(str(Path(sys.argv[1]).resolve()), Path(sys.argv[2]))
