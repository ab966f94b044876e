"""The input files' contracts, written out for whoever owns the data."""

import json
from collections.abc import Sequence
from pathlib import Path

from vm.config import Config
from vm.errors import VmError
from vm.ingest.formats.contract import as_schema
from vm.ingest.metrology.readings import MeasuredFormat
from vm.ingest.services import service_rules
from vm.ingest.traces.samples import SensorFormat
from vm.pipeline.export import check_destination
from vm.store.atomic import replacing


def input_contracts(config: Config, sensors: Sequence[str] = ()) -> dict[str, object]:
    """Each section's contract, as JSON that pandera can load. `sensors` are those found in the files."""
    limited = [name for name in config.sensors.limits if not set("*?").intersection(name)]
    contracts = {"sensors": SensorFormat(config).rules(sensors or limited)}
    measured = {"metrology": config.metrology} | {f"upstream.{i}": s for i, s in enumerate(config.upstream)}
    for section, source in measured.items():
        format = MeasuredFormat(config, section, source)
        home = "sensors" if format.is_embedded else section
        contracts[home] = format.rules() | contracts.get(home, {})
    if config.maintenance:
        contracts["maintenance"] = service_rules(config.maintenance)
    return {name: json.loads(str(as_schema(rules, name).to_json())) for name, rules in contracts.items()}


def contract_files(config: Config, place: Path, sensors: Sequence[str] = ()) -> dict[Path, object]:
    """One JSON file for all sections, or in a folder one for each. Raises if they may not lie there."""
    contracts = input_contracts(config, sensors)
    if place.suffix.lower() == ".json":
        files: dict[Path, object] = {place: contracts}
    elif place.is_file() or (place.suffix and not place.is_dir()):
        raise VmError(f"--contract: {place} must be a folder, or a name that ends in .json.")
    else:
        files = {place / f"{section}.json": contract for section, contract in contracts.items()}
    for path in files:
        check_destination(path, config)
    return files


def write_contracts(config: Config, place: Path, sensors: Sequence[str] = ()) -> list[Path]:
    files = contract_files(config, place, sensors)
    for path, contract in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as temporary:
            temporary.write_text(json.dumps(contract, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
    return list(files)
