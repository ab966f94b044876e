"""Cells as identifiers and as numbers. A cell means the same whatever type its file gave the column."""

import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from vm.config.sources import Readings, Source
from vm.ingest.faults import Diagnostics, UnfitError
from vm.ingest.formats.readers import Dialect
from vm.schemas.names import SEPARATOR

SENTINELS = "Sentinel values, taken as missing"
# Instruments report an overflow as 9.9e37 or the largest 32-bit float.
_OVERFLOW = 1e30
_BLANKS = ("", "-", "--", "---", "?", ".", "na", "n/a", "n.a.", "nan", "<na>", "null", "none", "\\n")
_GROUPED = r"[+-]?[1-9]\d{{0,2}}(?:[{} ']\d{{3}})+"
_EITHER_MARK = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"


def identifiers(batch: pl.DataFrame, found: Mapping[str, str]) -> tuple[pl.DataFrame, dict[str, pl.Expr]]:
    """Some columns, renamed since polars reads some names as patterns, and how to read each as text."""
    ids = pl.DataFrame({f"c{place}": batch[column] for place, column in enumerate(found.values())})
    for name, column in zip(found.values(), ids, strict=True):
        if column.dtype.is_nested() or column.dtype in (pl.Duration, pl.Binary):
            raise UnfitError(f"column {name!r} holds {column.dtype}, not ids; export it as text")
        exact = 2**53 if column.dtype == pl.Float64 else 2**24
        if column.dtype.is_float() and (column.cast(pl.Float64).fill_nan(None).abs() > exact).any():
            raise UnfitError(f"the ids in column {name!r} have lost digits; export them as text")
    return ids, {name: _as_text(column) for name, column in zip(found, ids, strict=True)}


def _as_text(column: pl.Series) -> pl.Expr:
    """An identifier, or null for a blank. `007` keeps its zeros, and `7.0` is `7`."""
    cells = pl.col(column.name)
    if column.dtype.is_integer():
        return cells.cast(pl.String)
    if column.dtype.is_float():
        cells = cells.fill_nan(None)
        whole = cells.cast(pl.Int64, strict=False)
        return pl.when(whole == cells).then(whole.cast(pl.String)).otherwise(cells.cast(pl.String))
    text = cells.cast(pl.String).str.strip_chars().str.normalize("NFC")
    whole = text.str.replace(r"^(0|-?[1-9]\d*)[.,]0+$", "$1")
    # As text, `1,000` and `1.000` may each be a thousand.
    text = (
        whole
        if column.dtype.is_decimal()
        else pl.when(text.str.contains(_EITHER_MARK)).then(text).otherwise(whole)
    )
    text = text.str.replace_all(f"[{SEPARATOR}\xa0]", " ")
    return pl.when(text != "").then(text)


def joined(parts: Sequence[pl.Expr]) -> pl.Expr:
    """Several identifiers as one, null if any is blank."""
    return pl.concat_str(parts, separator=SEPARATOR) if parts else pl.lit("")


def check_keys(keys: pl.Series) -> None:
    """Refuse long numbers that a spreadsheet has rounded, since they would merge different wafers."""
    rounded = keys.filter(keys.str.contains(rf"(^|{SEPARATOR})\d[.,]\d+[Ee]\+\d\d($|{SEPARATOR})"))
    if len(rounded):
        raise UnfitError(f"the id {rounded[0]!r} has lost digits; export the id columns as text")


def is_selected(source: Source, text: Mapping[str, pl.Expr]) -> pl.Expr:
    """Whether a row passes the `only` and `skip` filters."""

    def fits(name: str, patterns: Sequence[str]) -> pl.Expr:
        choices = "|".join(re.escape(p).replace(r"\*", ".*").replace(r"\?", ".") for p in patterns)
        return text[name].fill_null("").str.contains(f"(?is)^(?:{choices})$")

    wanted = [fits(name, patterns) for name, patterns in source.only.items()]
    return pl.all_horizontal(pl.lit(True), *wanted, *(~fits(*rule) for rule in source.skip.items()))


def count_filled(rows: pl.DataFrame) -> int:
    """How many rows have anything in them. Empty ones are layout, not lost data."""
    text = pl.col(pl.String).str.strip_chars() != ""
    filled = pl.any_horizontal(pl.lit(False), text, pl.exclude(pl.String).is_not_null())
    return len(rows.filter(filled))


def split_cells(
    cells: Iterable[pl.Series], dialect: Dialect, diagnostics: Diagnostics
) -> tuple[dict[str, pl.Series], dict[str, pl.Series]]:
    """Each column's numbers, and the text of those columns that have cells neither number nor blank."""
    numbers, written = {}, []
    for column in cells:
        kind = column.dtype
        if kind.is_numeric() or kind in (pl.Boolean, pl.Null):
            numbers[column.name] = column if kind == pl.Float64 else column.cast(pl.Float64)
        elif kind == pl.Duration:
            numbers[column.name] = column.dt.total_microseconds() / 1e6
        elif not kind.is_nested() and kind not in (pl.Binary, pl.Object):
            written.append(column.cast(pl.String))
    texts = {}
    if written:  # as one long column, so that thousands of them cost no more than one
        parsed, rest = _parse(pl.concat(written), [column.name for column in written], dialect, diagnostics)
        for place, column in enumerate(written):
            rows = len(column)
            numbers[column.name] = parsed.slice(place * rows, rows)
            if (text := rest.slice(place * rows, rows)).null_count() < rows:
                texts[column.name] = text
    return numbers, texts


def is_sentinel(values: NDArray[np.float64], source: Readings) -> NDArray[np.bool_]:
    low, high = np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)
    # Most columns have none, and their extremes show it quickly.
    found = np.abs(values) >= _OVERFLOW if max(-low, high) >= _OVERFLOW else np.zeros(len(values), bool)
    for code in source.missing:
        if not isinstance(code, str) and low - 1 <= code <= high + 1:
            # A 32-bit column holds the nearest value it can.
            for spelling in {code, float(np.float32(np.clip(code, -_OVERFLOW, _OVERFLOW)))}:
                found |= values == spelling
    return found


def _parse(
    cells: pl.Series, names: Sequence[str], dialect: Dialect, diagnostics: Diagnostics
) -> tuple[pl.Series, pl.Series]:
    assert isinstance(dialect.source, Readings)
    codes = [code.strip().lower() for code in dialect.source.missing if isinstance(code, str)]
    numbers = cells.cast(pl.Float64, strict=False)
    mark: str = dialect.source.decimal or "."
    if not dialect.source.decimal and (
        cells.filter(numbers.is_null()).str.contains(r"\d,\d").any()
        or (dialect.has_semicolons and cells.str.contains(_EITHER_MARK).any())
    ):
        mark, diagnostics.has_inferred = _decimal_mark(cells, names, dialect), True
    if mark == ",":
        numbers = numbers.set(cells.str.contains(".", literal=True).fill_null(False), None)
    if codes:
        numbers = numbers.set(cells.is_in(codes).fill_null(False), None)
    places = (numbers.is_null() & (cells != "")).arg_true()
    texts = pl.Series(dtype=pl.String).extend_constant(None, len(cells))
    if not len(places):
        return numbers, texts

    odd = cells.gather(places).str.strip_chars()
    spellings = odd.unique()
    plain = spellings.str.normalize("NFKC").str.to_lowercase().str.replace("\u2212", "-", literal=True)
    plain = plain.str.replace(r"^\(([\d.,]+)\)$|^([\d.,]+)-$", "-$1$2").replace({"true": "1", "false": "0"})
    is_blank = plain.is_in([*_BLANKS, *codes]) | plain.str.contains(r"^#(n/a|.*[!?]|#*)$")
    other = "." if mark == "," else ","
    is_grouped = plain.str.contains(rf"^{_GROUPED.format(other)}(?:\{mark}\d*)?$")
    plain = plain.str.replace_all(f"[{other} ']", "").zip_with(is_grouped, plain)
    plain = plain.set(is_blank | plain.str.contains(other, literal=True), None)
    values = plain.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    words = spellings.str.normalize("NFC").set(is_blank | values.is_not_null(), None)
    return (
        numbers.scatter(places, odd.replace_strict(spellings, values)),
        texts.scatter(places, odd.replace_strict(spellings, words)),
    )


def _decimal_mark(cells: pl.Series, names: Sequence[str], dialect: Dialect) -> str:
    """The mark that the cells leave no doubt about: `12,5` has one reading, but `1,250` has two."""
    cells = cells.str.strip_chars()
    is_doubtful = cells.str.contains(_EITHER_MARK)
    clear = cells.filter(~is_doubtful)
    commas = clear.str.contains(r"^[+-]?[\d. ]*,\d+([eE][+-]?\d+)?$").sum()
    points = clear.str.contains(r"^[+-]?[\d, ]*\.\d+([eE][+-]?\d+)?$").sum()
    doubtful = (is_doubtful & (cells.str.contains(",", literal=True) | dialect.has_semicolons)).arg_true()
    if commas == points and len(doubtful):
        name = names[doubtful[0] * len(names) // len(cells)]
        raise UnfitError(
            f"{cells[doubtful[0]]!r} in column {name!r} may be written with a decimal or a thousands mark; "
            f'set {dialect.key("decimal")} to "," or "."'
        )
    return "," if commas > points else "."
