"""`python -m vm.schemas FOLDER` writes each contract as JSON that pandera can load."""

import sys
from pathlib import Path

from vm.schemas import inputs, results
from vm.schemas.table import Table


def exported() -> dict[str, str]:
    """The text of each contract, by file name."""
    tables = [
        value for module in (inputs, results) for value in vars(module).values() if isinstance(value, Table)
    ]
    return {f"{table.name}.json": f"{table.contract.to_json(indent=2)}\n" for table in tables}


if __name__ == "__main__":
    for name, text in exported().items():
        Path(sys.argv[1], name).write_text(text, encoding="utf-8")
