"""Reading the due files of one section of measurements."""

import re
from collections import Counter

import pandas as pd

from vm.errors import ConfigError
from vm.ingest.faults import Diagnostics, UnfitError
from vm.ingest.formats.columns import fold, hint
from vm.ingest.ledger import Ledger
from vm.ingest.listing import Listing
from vm.ingest.metrology.readings import MeasuredFormat, read_readings
from vm.schemas.inputs import READINGS
from vm.schemas.names import some

# The starts of folded names that suggest the key that a column is for.
_TELLING = {"gauge": "gau?ge|met(ro(logy)?)?(tool|eqp)", "qualifier": "qualifier", "notch": "notch"}


def read_measured(ledger: Ledger, listing: Listing, format: MeasuredFormat) -> pd.DataFrame:
    """Return the readings of the due files. Nothing is staged yet."""
    if not listing.due:
        ledger.check_fit(listing)
        return READINGS.empty()
    files = []
    for source, file in listing.due.items():
        try:
            files.append(format.open(file))
        except UnfitError as error:
            listing.refused[source] = error
    offered = set() if format.settings.long else {name for file in files for name in file.reader.columns}
    diagnostics = Diagnostics()
    readings = read_readings(files, listing.refused, diagnostics, offered)
    if format.is_embedded:  # the sensors' reading has reported the bad rows of these files
        diagnostics.entries = Counter(
            {entry: n for entry, n in diagnostics.entries.items() if entry.kind != "row"}
        )
    ledger.diagnostics.add(diagnostics)
    ledger.advance(len(listing.due))
    span = (ledger.now, ledger.now) if offered else (None, None)
    listing.read |= {source: span for source in listing.due if source not in listing.refused}
    if offered and ledger.is_unproven(listing):
        _check_names(ledger, format, offered)
        _note_unset_keys(ledger, format, {name for file in files for name in file.reader.columns})
    ledger.check_fit(listing)
    if readings.empty:
        return READINGS.empty()
    written = readings["source"].map({source: file.mtime_ns // 1000 for source, file in listing.due.items()})
    readings = readings.assign(
        place=readings["row"], modified_at=pd.to_datetime(written, unit="us", utc=True)
    )
    return readings.sort_values("modified_at", kind="stable")


def _check_names(ledger: Ledger, format: MeasuredFormat, offered: set[str]) -> None:
    folded = set(map(fold, offered))
    names = format.source.names
    if absent := [f"{name!r}{hint(name, offered) or '.'}" for name in names if fold(name) not in folded]:
        where = "sensor file (metrology.path is not set)" if format.is_embedded else "file"
        message = f"{format.names_key}: no {where} has {' Nor '.join(absent)}"
        message += f" They have {some(sorted(offered), 12)}."
        # A long table names only what was measured so far.
        if not format.settings.long or (len(absent) == len(names) and not format.is_embedded):
            raise ConfigError(message)
        ledger.notes.append(message)


def _note_unset_keys(ledger: Ledger, format: MeasuredFormat, columns: set[str]) -> None:
    """Name the unused columns that may say what a result means, since its value alone cannot."""
    if format.role != "target":
        return
    unset = [key for key in _TELLING if getattr(format.source, key) is None]
    if gauge := format.gauge_among(columns):
        unset.remove("gauge")
        ledger.notes.append(
            f"Column {gauge!r} is taken as each result's gauge. If it is not, set metrology.gauge to "
            'another column, or to "".'
        )
    for key in unset:
        found = [name for name in format.unused(columns) if re.match(_TELLING[key], fold(name))]
        if found and (key != "notch" or format.source.site):
            ledger.notes.append(
                f"If column {found[0]!r} gives each result's {key}, set metrology.{key} to it."
            )
