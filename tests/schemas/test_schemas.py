import json
from pathlib import Path

import pandas as pd
import pandera.pandas as pa
import pytest

from vm.schemas.__main__ import exported
from vm.schemas.inputs import MAINTENANCE
from vm.schemas.results import DECISIONS

FOLDER = Path(__file__).parents[2] / "schemas"


def test_the_exported_contracts_are_current():
    on_disk = {path.name: json.loads(path.read_text(encoding="utf-8")) for path in FOLDER.glob("*.json")}
    assert on_disk == {name: json.loads(text) for name, text in exported().items()}, "run `make schemas`"


def test_an_exported_contract_checks_a_table_without_this_package():
    contract = pa.DataFrameSchema.from_json(FOLDER / "decisions.json")
    row = {
        "measurement_id": "m",
        "decision": "exclude",
        "reason": "scratch",
        "decided_at": pd.Timestamp.now("UTC"),
    }
    rows = DECISIONS.validate(pd.DataFrame([row]))
    assert len(contract.validate(rows)) == 1
    with pytest.raises(pa.errors.SchemaError, match="decision"):
        contract.validate(rows.assign(decision="ignore"))


def test_a_repeated_key_breaks_the_contract():
    row = {"tool": "A", "done_at": pd.Timestamp.now("UTC"), "source": "log.csv"}
    with pytest.raises(pa.errors.SchemaError, match="not unique"):
        MAINTENANCE.validate(pd.DataFrame([row, row]))
