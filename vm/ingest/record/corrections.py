"""Which new row corrects which absent one. Otherwise both stand, as when a wafer is measured again."""

import numpy as np
import pandas as pd

from vm.ingest.record.feeds import Feed


def find_heirs(feed: Feed, absent: pd.DataFrame, added: pd.DataFrame, *, is_reread: bool) -> pd.Series:
    """For each absent row that was corrected, the added row that corrects it. The surest signs come first.

    `absent` has its timeline and its gaps. With `is_reread`, new settings may have changed any row.
    """
    subject, times, values = list(feed.subject), list(feed.times), [*feed.strand[1:], *feed.values]
    was_shown, is_timed = absent["was_shown"], feed.stated_at(absent).notna()
    is_placed, is_untimed = was_shown & (absent["anchors"] > 0), was_shown & ~is_timed & ~absent["awaits"]
    is_of_last_pass = is_untimed & absent["next_at"].isna()
    signs = [
        (
            [*subject, *times],
            is_timed | (is_untimed & (absent["origin"] != absent["source"])),
        ),  # another value
        ([*subject, *times, "gap"], is_untimed & is_placed),
        ([*subject, *values, "gap"], is_timed & is_placed),  # another time, in the same place
        ([*times, *values, "gap"], is_placed),  # another id
        ([*times, *values, "place"], was_shown & (is_timed | absent["at"].isna())),
        ([*subject, *times, "place"], is_of_last_pass),
        ([*subject, *times], is_of_last_pass & ~absent["is_late"]),
        ([*subject, *values], was_shown & is_reread),  # such as another time zone
        (subject, was_shown & absent["is_unchanged"]),
        (values, was_shown & absent["is_unchanged"]),
    ]
    heirs = pd.Series(dtype=np.int64)
    for columns, is_eligible in signs:
        old, new, on = (
            absent[is_eligible & ~absent.index.isin(heirs.index)],
            added.drop(heirs),
            ["origin", *dict.fromkeys(columns)],
        )
        if len(old) and len(new):
            pairs = _in_turn(old, on).merge(_in_turn(new, on), on=[*on, "turn"])
            pairs = pairs.set_index("label_x")["label_y"]
            is_of_next_pass = feed.stated_at(new.loc[pairs]).array >= old.loc[pairs.index, "next_at"].array
            heirs = pd.concat([heirs, pairs[~is_of_next_pass | is_reread]])
    return heirs.rename_axis(None)


def _in_turn(rows: pd.DataFrame, on: list[str]) -> pd.DataFrame:
    return rows[on].assign(label=rows.index, turn=rows.groupby(on, dropna=False).cumcount())
