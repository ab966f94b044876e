"""Time cells as instants. A spelling that has two readings is refused, never guessed."""

import re
from collections.abc import Mapping
from datetime import datetime

import polars as pl

from vm.config.epochs import parse_epoch
from vm.ingest.faults import Diagnostics, UnfitError
from vm.ingest.formats import epochs, spellings
from vm.ingest.formats.cells import described
from vm.ingest.formats.epochs import INSTANT, LOCAL, representable
from vm.ingest.formats.readers import Dialect

_ISO = r"^\d{4}-"
# Digits that no 64-bit number holds exactly: with microseconds, a marked fraction or an offset.
_COMPACT = [
    rf"^((?:19|20)\d{{6}})[T_ -]?(\d\d)(\d\d)(\d\d){end}$"
    for end in (r"(\d{6})()", r"[.,](\d+)(Z|[+-][\d:]+)?", r"()(Z|[+-][\d:]+)")
]


def time_cells(batch: pl.DataFrame, found: Mapping[str, str], dialect: Dialect) -> pl.Series:
    """The section's times as they are written, in one column even where the date has its own."""
    *date, clocks = (batch[found[name]] for name in dialect.source.time_columns)
    if not date:
        return clocks
    dates = date[0]
    spelling = dialect.source.time_format or ""
    name = f"{date[0].name} + {clocks.name}"
    for cells in (dates, clocks):
        _check_type(cells, dialect, pl.Binary)
    if spelling and "%" not in spelling:  # days, and the fraction of one
        return (dates.cast(pl.Float64, strict=False) + clocks.cast(pl.Float64, strict=False)).alias(name)
    if clocks.dtype == pl.Duration:
        clocks = clocks.dt.total_microseconds().cast(LOCAL)
    if clocks.dtype == pl.Time:
        clocks = clocks.dt.to_string("%H:%M:%S%.f")
    # Programs pad a date with midnight, and a clock with a day such as 1899-12-30.
    dates = _as_text(dates).str.replace(r"[ T](0?0:00(:00(\.0+)?)?|12:00(:00)? AM)$", "")
    clocks = _as_text(clocks).str.replace(r"^(1899-12-3[01]|19(00|04|70)-01-01)[ T]", "")
    is_digits = clocks.str.contains(r"^\d{1,6}$").fill_null(False)
    if is_digits.any():
        if not spelling and not clocks.str.contains(r"^\d{5,6}$").any():
            raise UnfitError(
                f"{clocks.filter(is_digits)[0]!r} in column {clocks.name!r} may end in minutes or seconds; "
                f'set {dialect.key("time_format")}, such as "%Y%m%d %H%M" or "%Y%m%d %H%M%S"'
            )
        clocks = clocks.str.zfill(6 if "%S" in spelling or not spelling else 4).zip_with(is_digits, clocks)
        if not spelling:
            clocks = clocks.str.replace(r"^(\d\d)(\d\d)(\d\d)$", "$1:$2:$3")
    return (dates + " " + clocks.fill_null("")).str.strip_chars().alias(name)


def as_instants(
    cells: pl.Series, dialect: Dialect, diagnostics: Diagnostics, *, is_late: bool = False
) -> pl.Series:
    """Read a time column as UTC, with null for what is blank or no time.

    A date without a clock, or an hour that happened twice, is its earliest instant; with `is_late`, its
    latest, so that a measurement is never taken to precede its run or to be known too soon.
    """
    _check_type(cells, dialect, pl.Binary, pl.Duration, pl.Time)
    clock = _Clock(cells.name, dialect, diagnostics, is_late)
    if cells.dtype == pl.Date:
        instants = clock.day(representable(cells.cast(pl.Int64) * 86_400e6))
    elif isinstance(cells.dtype, pl.Datetime):
        ticks = cells.to_physical()
        unit = cells.dtype.time_unit
        times = representable(ticks // 1000 if unit == "ns" else ticks * 1e3 if unit == "ms" else ticks)
        instants = times.cast(INSTANT) if cells.dtype.time_zone else clock.local(times)
    elif cells.dtype.is_numeric() and "%" not in clock.format:
        instants = clock.numbers(cells)
    else:
        instants = clock.text(_as_text(cells))
    return representable(instants.cast(pl.Int64)).cast(INSTANT)


def unreadable(cell: object, column: str, dialect: Dialect) -> str:
    if cell is None or not str(cell).strip():
        return f"rows have no time in column {column!r}"
    advice = format_advice(cell, dialect)
    return f"{cell!r} in column {column!r} is not a date and time that can be read; {advice}"


def format_advice(cell: object, dialect: Dialect) -> str:
    """How to say what a cell means. For a number, the clocks on which it would be a likely time."""
    is_number = re.fullmatch(r"\d+(\.\d+)?(e\+?\d+)?", str(cell))
    examples = (is_number and epochs.likely_epochs(float(str(cell)))) or [
        "%d/%m/%y %H:%M",
        "epoch_s",
        "excel",
    ]
    return f"set {dialect.key('time_format')}, such as " + " or ".join(f'"{name}"' for name in examples)


def _check_type(cells: pl.Series, dialect: Dialect, *unfit: type[pl.DataType]) -> None:
    if cells.dtype == pl.Time and pl.Time in unfit:
        raise UnfitError(f"column {cells.name!r} holds no dates; name their column in {dialect.key('date')}")
    if cells.dtype.is_nested() or cells.dtype in unfit:
        raise UnfitError(f"column {cells.name!r} ({dialect.key('time')}) holds {described(cells)}, not dates")


def _as_text(cells: pl.Series) -> pl.Series:
    text = cells.cast(pl.String).str.strip_chars()
    return text.str.strip_suffix(".0") if cells.dtype.is_float() else text


class _Clock:
    """One column's way of telling the time."""

    def __init__(self, column: str, dialect: Dialect, diagnostics: Diagnostics, is_late: bool) -> None:
        self.column = column
        self.dialect = dialect
        self.diagnostics = diagnostics
        self.is_late = is_late
        self.format = dialect.source.time_format or ""
        self.key = dialect.key("time_format")

    def local(self, times: pl.Series) -> pl.Series:
        zone = self.dialect.timezone
        instants = times.dt.replace_time_zone(zone, ambiguous="null", non_existent="null")
        if unclear := instants.null_count() - times.null_count():
            self.diagnostics.count(
                "Times in an hour that the clocks repeated or skipped", [self.column], [unclear]
            )
            instants = times.dt.replace_time_zone(
                zone, ambiguous="latest" if self.is_late else "earliest", non_existent="null"
            )
            # A clock that has not been put forward yet still keeps the offset of the hours before.
            before = times.dt.offset_by("-3h").dt.replace_time_zone(
                zone, ambiguous="null", non_existent="null"
            )
            instants = instants.fill_null(before.dt.offset_by("3h"))
        return instants.dt.convert_time_zone("UTC")

    def day(self, dates: pl.Series) -> pl.Series:
        times = dates.cast(LOCAL)
        return self.local(times.dt.offset_by("23h59m59s") if self.is_late else times)

    def numbers(self, cells: pl.Series) -> pl.Series:
        if cells.dtype.is_decimal():
            cells = cells.cast(pl.Float64) if (cells % 1 != 0).any() else cells.cast(pl.Int64, strict=False)
        if self.format:
            epoch = parse_epoch(self.format)
            times = epochs.counted(cells, epoch)
            return times.cast(INSTANT) if epoch.is_utc else self.local(times)
        instants = epochs.unix_instants(cells)
        for times, has_clock in reversed(epochs.digit_times(cells.alias(self.column), self.key, self._infer)):
            instants = (self.local(times) if has_clock else self.day(times)).fill_null(instants)
        return instants

    def text(self, cells: pl.Series) -> pl.Series:
        if "%" in self.format:
            instants = self._formatted(cells)
            # A workbook's dates come year first, whatever its text cells look like.
            cells = cells.set(~cells.str.contains(_ISO).fill_null(False) | instants.is_not_null(), None)
        else:
            common = cells.str.replace("T", " ", literal=True)
            instants = self.local(common.str.strptime(LOCAL, "%Y-%m-%d %H:%M:%S%.f", strict=False))
            instants = instants.set(~cells.str.contains(_ISO).fill_null(False), None)
            if instants.has_nulls():
                for pattern in _COMPACT:
                    cells = cells.str.replace(pattern, "$1 $2:$3:$4.${5}0$6")
                numbers = cells.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
                whole = cells.str.replace(r"^(\d{8})[T_ -](\d{4,9})$", "$1$2").cast(pl.Int64, strict=False)
                instants = instants.fill_null(self.numbers(whole))
                instants = instants.fill_null(self.numbers(numbers.set(whole.is_not_null(), None)))
        rest = cells.filter(instants.is_null()).drop_nulls().unique(maintain_order=True)
        if len(rest):
            instants = instants.fill_null(cells.replace_strict(rest, self._spelled(rest), default=None))
        return instants

    def _formatted(self, cells: pl.Series) -> pl.Series:
        spelling = self.format
        if re.search("%[pbB]", spelling):
            cells = spellings.in_english(cells, has_months=bool(re.search("%[bB]", spelling)))
            spelling = spelling.replace("%b", "%B")  # which reads short names too
        # Python's %f is a fraction, where polars would count nanoseconds; its `%.f` needs a point.
        if fraction := re.search(r"%S([.,:]?)%f", spelling):
            if fraction[1] in (",", ":"):
                cells = cells.str.replace(rf"^(.*?\d:\d\d:\d\d|.*\d\d){fraction[1]}(\d)", "$1.$2")
            elif not fraction[1]:
                width = len(datetime(2000, 12, 12).strftime(spelling[: fraction.start() + 2]))
                cells = cells.str.replace(rf"^(.{{{width}}})(\d)", "$1.$2")
            spelling = spelling.replace(fraction[0], "%S%.f")
        try:
            times = cells.str.to_datetime(spelling, time_unit="us", strict=False)
        except pl.exceptions.PolarsError as error:
            raise UnfitError(f"{self.key} cannot be used: {error}") from error
        if times.dtype != LOCAL:
            return times.dt.convert_time_zone("UTC")
        has_clock = any(code in spelling for code in ("%H", "%I", "%T", "%R"))
        return self.local(times) if has_clock else self.day(times)

    def _spelled(self, cells: pl.Series) -> pl.Series:
        parts = spellings.split_clock(cells, self.dialect.timezone)
        days = self._dates(parts["date"]).cast(LOCAL)
        ticks = days.to_physical() + parts["clock"]
        stated = (ticks - parts["offset"] * 60 * 10**6).cast(INSTANT)
        local = self.local(ticks.cast(LOCAL).set(stated.is_not_null(), None))
        return stated.fill_null(local).fill_null(self.day(days.set(parts["clock"].is_not_null(), None)))

    def _dates(self, cells: pl.Series) -> pl.Series:
        day_first, month_first = spellings.read_dates(cells)
        is_day_first = (day_first.is_not_null() & month_first.is_null()).any()
        is_month_first = (month_first.is_not_null() & day_first.is_null()).any()
        doubtful = cells.filter(day_first != month_first)
        if len(doubtful):
            self._infer()
            if is_day_first == is_month_first:
                raise UnfitError(
                    f"{doubtful[0].strip()!r} in column {self.column!r} does not tell day from month; set "
                    f'{self.key}, such as "%d/%m/%Y %H:%M:%S" or "%m/%d/%Y %H:%M:%S"'
                )
        return day_first.fill_null(month_first) if is_day_first else month_first.fill_null(day_first)

    def _infer(self) -> None:
        self.diagnostics.has_inferred = True
