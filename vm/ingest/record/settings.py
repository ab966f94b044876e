"""New settings on facts whose files are gone, and so cannot be read again. Undoing an edit undoes this."""

from collections.abc import Callable

import pandas as pd

from vm.config.sources import Source
from vm.ingest.formats.columns import matches
from vm.ingest.ledger import Ledger
from vm.ingest.listing import Listing
from vm.schemas.inputs import PRESENT, ROLLED_OUT
from vm.schemas.names import SEPARATOR
from vm.schemas.table import LEFT_OUT, REREAD, Table
from vm.store.lookup import is_in

# Whether each row passes the settings: true, false, or null where the stored columns cannot tell.
Verdict = Callable[[pd.DataFrame], pd.Series]


def follow_settings(
    ledger: Ledger,
    listing: Listing,
    table: Table,
    passes: Verdict,
    *,
    identity: list[str],
    belongs: Callable[[pd.DataFrame], pd.Series] | None = None,
) -> None:
    """`identity` tells a row that was read anew from one still out of use; `belongs` picks the section's."""
    store, section, name = ledger.store, listing.section, table.key[0]

    def read(of: Table) -> pd.DataFrame:
        rows = store.read(of)
        return rows[belongs(rows)] if belongs else rows

    in_use, retired = read(table), read(table.retired)
    sources = in_use["source" if "source" in in_use else "sources"].str.split(SEPARATOR).explode()
    was_read = pd.Series(is_in(sources, listing.read), sources.index).groupby(level=0).all()
    is_vouched_for = was_read & (in_use["presence"] == PRESENT)

    # What a file corrected or withdrew stays so, whatever the settings.
    is_by_settings = retired["cause"].isin([REREAD, LEFT_OUT])
    last_by_file = retired["retired_at"].mask(is_by_settings).groupby(retired[name]).transform("max")
    retired = retired[
        is_by_settings & ~(retired["retired_at"] < last_by_file) & (retired["retired_at"] < ledger.now)
    ]
    is_undone = retired["settings"] == ledger.state["sections"][section]
    is_let_in = (
        (retired["cause"] == LEFT_OUT) & passes(retired).fillna(False) & ~retired[name].isin(in_use[name])
    )
    back = retired[(is_undone | is_let_in) & ~retired[name].isin(in_use.loc[is_vouched_for, name])]
    back = back[back["retired_at"] == back.groupby(name)["retired_at"].transform("max")]
    both = pd.concat([back[identity], in_use[identity]])
    back = back[~both.duplicated(keep="last").to_numpy()[: len(back)] | back[name].isin(in_use[name])]
    if ledger.former_settings.get(section) == ledger.state["sections"][section]:
        back = back[~back[name].isin(in_use[name])]

    is_replaced = in_use[name].isin(back[name])
    is_refused = (~passes(in_use).fillna(True)).groupby(in_use[name]).transform("all")
    ledger.retire(table, in_use[is_replaced], section, REREAD)
    ledger.retire(table, in_use[is_refused & ~is_vouched_for & ~is_replaced], section, LEFT_OUT)
    store.reinstate(table, back.assign(presence=ROLLED_OUT))


def is_selected(source: Source, column: Callable[[str], pd.Series | None], index: pd.Index) -> pd.Series:
    """The verdict of `only` and `skip`, given each `column` that the stored rows still have."""
    verdict = pd.Series(True, index, "boolean")
    for rules, is_wanted in ((source.only, True), (source.skip, False)):
        for name, patterns in rules.items():
            values = column(name)
            values = pd.Series(None, index, "str") if values is None else values
            fits = values.map({value: matches(value, patterns) for value in values.dropna().unique()})
            verdict &= fits.astype("boolean") == is_wanted
    return verdict
