"""`vm run` on ever more simulated wafers, 4% of them measured.

python benchmarks/scale.py                # all sizes
python benchmarks/scale.py 10000x200      # wafers x features
"""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from measuring import apart, command, measure

SIZES = ("10000x200", "100000x200", "100000x50", "1000000x50")


def write_fab(folder: Path, wafers: int, features: int) -> None:
    from vm.simulate import simulate

    fab = simulate(wafers=wafers, share=0.04, tools=8, extra_sensors=features - 10, start="2015-01-05")
    fab.write(folder, layout="summary")


def main(sizes: Sequence[str] = SIZES) -> None:
    print("| Wafers | Features | vm run | CPU | Peak |\n|---|---|---|---|---|")
    for size in sizes:
        wafers, features = map(int, size.split("x"))
        with tempfile.TemporaryDirectory() as scratch:
            apart(write_fab, Path(scratch), wafers, features)
            seconds, peak, cpu = measure(command("run", "vm.toml"), Path(scratch))
        print(f"| {wafers:,} | {features} | {seconds:.0f} s | {cpu:.0f} s | {peak:.2f} GB |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or SIZES)
