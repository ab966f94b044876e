"""`vm backfill` over all of the CMP data, with a tenth of it measured.

python benchmarks/backfill.py DATA  # with an earlier release on PYTHONPATH, it times that
"""

import shutil
import sys
import tempfile
from pathlib import Path

from measuring import apart, command, measure
from traces import set_up, write_copy


def main(data: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = set_up(Path(scratch))
        apart(write_copy, data, folder, 0)
        for home in ("a new", "a used"):
            seconds, peak, cpu = measure(command("backfill", "vm.toml"), folder)
            print(f"With {home} PREFECT_HOME: {seconds:.1f} s, {cpu:.0f} s of CPU, {peak:.2f} GB", flush=True)
            shutil.rmtree(folder / "store")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
