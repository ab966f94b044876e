"""Cells as ids and labels, and the filters that choose rows by them."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import polars as pl

from vm.config.sources import NumericSource, Source
from vm.ingest.faults import UnfitError
from vm.schemas.names import SEPARATOR, matches

EITHER_MARK = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
PADDED = r"^0+(\d+)$"


def missing_words(source: Source) -> list[str]:
    """Return what stands for no value in a column of any kind, in lower case."""
    codes = source.missing if isinstance(source, NumericSource) else ()
    return ["*", *(code.strip().lower() for code in codes if isinstance(code, str))]


def identifiers(
    batch: pl.DataFrame, found: Mapping[str, str], blanks: Sequence[str] = (), numeric: Sequence[str] = ()
) -> tuple[pl.DataFrame, dict[str, pl.Expr]]:
    """Return some columns, renamed as polars reads some names as patterns, and how to read each as text.

    The columns that match `numeric` lose their leading zeros.
    """
    ids = pl.DataFrame({f"c{place}": batch[column] for place, column in enumerate(found.values())})
    for name, column in zip(found.values(), ids, strict=True):
        if column.dtype.is_nested() or column.dtype in (pl.Duration, pl.Binary):
            raise UnfitError(f"column {name!r} holds {described(column)}, not ids; export it as text")
        exact = 2**53 if column.dtype == pl.Float64 else 2**24
        if column.dtype.is_float() and (column.cast(pl.Float64).fill_nan(None).abs() > exact).any():
            raise UnfitError(f"the ids in column {name!r} have lost digits; export them as text")
    texts = {name: _as_text(column, blanks) for name, column in zip(found, ids, strict=True)}
    return ids, {
        name: text.str.replace(PADDED, "$1") if matches(name, numeric) else text
        for name, text in texts.items()
    }


def _as_text(column: pl.Series, blanks: Sequence[str]) -> pl.Expr:
    """Return an identifier, or null for a blank. `007` keeps its zeros, and `7.0` is `7`."""
    cells = pl.col(column.name)
    if column.dtype.is_integer():
        return cells.cast(pl.String)
    if column.dtype.is_float():
        cells = cells.fill_nan(None)
        whole = cells.cast(pl.Int64, strict=False)
        return pl.when(whole == cells).then(whole.cast(pl.String)).otherwise(cells.cast(pl.String))
    text = cells.cast(pl.String).str.strip_chars().str.normalize("NFC")
    whole_number = r"^(0|-?[1-9]\d*)[.,]0+$"
    # As text, `1,000` and `1.000` may each be a thousand, so they stay as they are.
    text = text.str.replace(
        whole_number if column.dtype.is_decimal() else f"({EITHER_MARK})|{whole_number}", "$1$2"
    )
    text = text.str.replace_all(f"[{SEPARATOR}\xa0]", " ")
    return pl.when(~text.str.to_lowercase().is_in(["", *blanks])).then(text)


def joined(parts: Sequence[pl.Expr]) -> pl.Expr:
    """Return several identifiers as one, which is null if any is blank."""
    return pl.concat_str(parts, separator=SEPARATOR) if parts else pl.lit("")


def check_keys(keys: pl.Series) -> None:
    """Refuse long numbers that a spreadsheet has rounded, since they would merge different wafers."""
    rounded = keys.filter(keys.str.contains(rf"(^|{SEPARATOR})\d[.,]\d+[Ee]\+\d\d($|{SEPARATOR})"))
    if len(rounded):
        raise UnfitError(f"the id {rounded[0]!r} has lost digits; export the id columns as text")


def fits(text: pl.Expr, patterns: Sequence[str]) -> pl.Expr:
    """Return whether a label is one of the patterns, in any case. Only * and ? are wild."""
    choices = "|".join(pl.escape_regex(p).replace(r"\*", ".*").replace(r"\?", ".") for p in patterns)
    return text.fill_null("").str.contains(f"(?is)^(?:{choices})$")


def fitting(labels: Iterable[str], patterns: Sequence[str]) -> list[str]:
    """Return the labels that fit, so that stored rows are chosen just as those of a file are."""
    rows = pl.DataFrame({"label": list(labels)}, schema={"label": pl.String})
    return rows.filter(fits(pl.col("label"), patterns))["label"].to_list()


def is_selected(source: Source, text: Mapping[str, pl.Expr]) -> pl.Expr:
    """Return whether a row passes the `only` and `skip` filters."""
    wanted = [fits(text[name], patterns) for name, patterns in source.only.items()]
    unwanted = [fits(text[name], patterns) for name, patterns in source.skip.items()]
    return pl.all_horizontal(pl.lit(True), *wanted, *(~is_unwanted for is_unwanted in unwanted))


def is_filled(rows: pl.DataFrame, besides: Collection[str]) -> pl.Series:
    """Return whether each row has anything in it. Empty ones are layout, not lost data."""
    filled = pl.repeat(False, len(rows), eager=True)
    for column in (column.alias("") for column in rows if column.name not in besides):
        is_text = column.dtype == pl.String
        filled |= (column.str.strip_chars() != "").fill_null(False) if is_text else column.is_not_null()
    return filled


def described(column: pl.Series) -> str:
    """Return what a column holds, for a message."""
    if column.dtype.is_nested():
        return "lists or records"
    return "bytes" if column.dtype == pl.Binary else str(column.dtype.base_type())
