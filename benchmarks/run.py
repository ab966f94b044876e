"""Runs every benchmark, each in a process of its own. Those on public data need its folder.

python benchmarks/run.py [DATA]

sources.py, maps.py and plans.py are left to be run by hand, since each takes arguments of its own.
"""

import subprocess
import sys
from pathlib import Path

SIMULATED = (
    "simulated", "traces", "formats", "scale", "schedule", "fleet", "page", "overview", "control", "soak",
    "causes", "products",
)  # fmt: skip
PUBLIC = (
    "peer", "backfill", "sampling", "accuracy", "league", "regimes", "trust", "faults", "service",
    "immediate", "changes",
)  # fmt: skip


def main(data: list[str]) -> None:
    for name in (*SIMULATED, *(PUBLIC if data else ())):
        print(f"\n## {name}\n", flush=True)
        script = Path(__file__).with_name(f"{name}.py")
        subprocess.run([sys.executable, script, *(data if name in (*PUBLIC, "traces") else ())], check=True)
    if not data:
        print(f"\nLeft out for want of the public data: {', '.join(PUBLIC)}. See docs/reference/figures.md.")


if __name__ == "__main__":
    main(sys.argv[1:])
