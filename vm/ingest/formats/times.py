"""Time cells as instants. A spelling that has two readings is refused, never guessed."""

import polars as pl

from vm.ingest.faults import Diagnostics, UnfitError
from vm.ingest.formats.readers import Dialect

_LOCAL, _UTC = pl.Datetime("us"), pl.Datetime("us", "UTC")
_MICROSECONDS = {"epoch_s": 1e6, "epoch_ms": 1e3, "epoch_us": 1.0, "epoch_ns": 1e-3}
# 1973 to 2255. The span is under a thousandfold, so a number's size tells its unit.
_EARLIEST_US, _LATEST_US = 1e14, 9e15
_EXCEL_DAYS_TO_1970 = 25_569
_DIGITS = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_DATES = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y")
_CLOCKS = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p")
_PARTS = (
    r"(?i)^(?<date>.+?)(?:(?:T|,? +|_)(?<clock>\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?) ?(?<half>[AP]M)?"
    r" ?(?<utc>Z|UTC|GMT)?(?:(?<sign>[+-])(?<hours>\d\d):?(?<minutes>\d\d)?)?)?$"
)


def as_instants(
    cells: pl.Series, dialect: Dialect, diagnostics: Diagnostics, *, is_late: bool = False
) -> pl.Series:
    """Read a time column as UTC, with null for what is blank or no time.

    A date without a clock, or an hour that happened twice, is its earliest instant; with `is_late`, its
    latest, so that a measurement is never taken to precede its run or to be known too soon.
    """
    clock = _Clock(cells.name, dialect, diagnostics, is_late)
    if isinstance(cells.dtype, pl.Datetime):
        cells = cells.dt.cast_time_unit("us")
        instants = cells.dt.convert_time_zone("UTC") if cells.dtype != _LOCAL else clock.local(cells)
    elif cells.dtype == pl.Date:
        instants = clock.day(cells)
    elif cells.dtype.is_numeric() and "%" not in (dialect.source.time_format or ""):
        instants = clock.numbers(cells)
    elif cells.dtype.is_nested() or cells.dtype in (pl.Duration, pl.Time, pl.Binary):
        raise UnfitError(f"column {cells.name!r} ({dialect.key('time')}) holds {cells.dtype}, not dates")
    else:
        instants = clock.text(cells.cast(pl.String).str.strip_chars())
    # Databases write 1900-01-01 or 9999-12-31 for "never".
    ticks = instants.to_physical()
    return instants.set(~ticks.is_between(0, int(_LATEST_US)).fill_null(True), None)


def unreadable(cell: object, column: str, dialect: Dialect) -> str:
    if cell is None or not str(cell).strip():
        return f"rows have no time in column {column!r}"
    return (
        f"{cell!r} in column {column!r} is not a date and time that can be read; set "
        f'{dialect.key("time_format")}, such as "%d/%m/%y %H:%M", "epoch_s" or "excel"'
    )


class _Clock:
    """One column's way of telling the time."""

    def __init__(self, column: str, dialect: Dialect, diagnostics: Diagnostics, is_late: bool) -> None:
        self.column, self.dialect, self.diagnostics, self.is_late = column, dialect, diagnostics, is_late
        self.format = dialect.source.time_format or ""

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
        times = dates.cast(_LOCAL)
        return self.local(times.dt.offset_by("23h59m59s") if self.is_late else times)

    def numbers(self, cells: pl.Series) -> pl.Series:
        values = cells.cast(pl.Float64).fill_nan(None)
        if self.format == "excel":
            milliseconds = ((values - _EXCEL_DAYS_TO_1970) * 86_400_000).round()
            return self.local((milliseconds * 1000).cast(pl.Int64, strict=False).cast(_LOCAL))
        if self.format:
            return _epoch(cells, _MICROSECONDS[self.format])
        instants = pl.Series(dtype=_UTC).extend_constant(None, len(cells))
        for digits, spelling in _DIGITS.items():
            fits = values.is_between(1990 * 10 ** (digits - 4), 2100 * 10 ** (digits - 4))
            if fits.any():
                text = values.set(~fits.fill_null(False), None).cast(pl.Int64).cast(pl.String)
                times = text.str.strptime(_LOCAL, spelling, strict=False)
                instants = instants.fill_null(self.day(times) if digits == 8 else self.local(times))
        for unit in _MICROSECONDS.values():
            fits = values.is_between(_EARLIEST_US / unit, _LATEST_US / unit) & instants.is_null()
            if fits.any():
                instants = _epoch(cells, unit).zip_with(fits.fill_null(False), instants)
                if not instants.has_nulls():
                    break
        return instants

    def text(self, cells: pl.Series) -> pl.Series:
        if "%" in self.format:
            try:
                times = cells.str.to_datetime(self.format.replace(".%f", "%.f"), time_unit="us", strict=False)
            except pl.exceptions.PolarsError as error:
                raise UnfitError(f"{self.dialect.key('time_format')} cannot be used: {error}") from error
            if times.dtype != _LOCAL:
                instants = times.dt.convert_time_zone("UTC")
            else:
                has_clock = any(code in self.format for code in ("%H", "%I", "%T", "%R"))
                instants = self.local(times) if has_clock else self.day(times)
            # A workbook's own dates come year first, whatever its text cells look like.
            cells = cells.set(~cells.str.contains(r"^\d{4}-").fill_null(False) | instants.is_not_null(), None)
        else:
            common = cells.str.replace("T", " ", literal=True)
            instants = self.local(common.str.strptime(_LOCAL, "%Y-%m-%d %H:%M:%S%.f", strict=False))
            instants = instants.set(~cells.str.contains(r"^\d{4}-").fill_null(False), None)
            if instants.has_nulls():
                numbers = cells.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
                whole = cells.str.replace(r"^(\d{8})[T_ -](\d{4,6})$", "$1$2").cast(pl.Int64, strict=False)
                instants = instants.fill_null(self.numbers(whole))
                instants = instants.fill_null(self.numbers(numbers.set(whole.is_not_null(), None)))
        rest = cells.filter(instants.is_null()).drop_nulls().unique(maintain_order=True)
        if len(rest):
            instants = instants.fill_null(cells.replace_strict(rest, self._spelled(rest), default=None))
        return instants

    def _spelled(self, cells: pl.Series) -> pl.Series:
        parts = cells.str.normalize("NFKC").str.extract_groups(_PARTS).struct.unnest()
        clock = pl.concat_str(pl.col("clock").str.replace(",", "."), "half", separator=" ", ignore_nulls=True)
        minutes = 60 * pl.col("hours").cast(pl.Int64) + pl.col("minutes").cast(pl.Int64).fill_null(0)
        offset = pl.when(pl.col("sign") == "-").then(-minutes).otherwise(minutes)
        parts = parts.with_columns(day=self._dates(parts["date"])).select(
            day=pl.when(pl.col("clock").is_null()).then("day"),
            time=pl.col("day").dt.combine(pl.coalesce(clock.str.to_time(c, strict=False) for c in _CLOCKS)),
            offset=pl.duration(minutes=pl.coalesce(offset, pl.when(pl.col("utc").is_not_null()).then(0))),
        )
        stated = (parts["time"] - parts["offset"]).cast(_LOCAL).dt.replace_time_zone("UTC")
        local = self.local(parts["time"].cast(_LOCAL).set(stated.is_not_null(), None))
        return stated.fill_null(local).fill_null(self.day(parts["day"]))

    def _dates(self, cells: pl.Series) -> pl.Series:
        def read(text: pl.Series, spelling: str) -> pl.Series:
            dates = text.str.to_date(spelling, strict=False)
            return dates.set((dates.dt.year() < 1000).fill_null(False), None)  # which part is the year?

        slashed = cells.str.replace_all("-", "/", literal=True)
        day_first, month_first = read(slashed, "%d/%m/%Y"), read(slashed, "%m/%d/%Y")
        is_day_first = (day_first.is_not_null() & month_first.is_null()).any()
        is_month_first = (month_first.is_not_null() & day_first.is_null()).any()
        doubtful = cells.filter(day_first != month_first)
        self.diagnostics.has_inferred |= len(doubtful) > 0
        if is_day_first == is_month_first and len(doubtful):
            raise UnfitError(
                f"{doubtful[0]!r} in column {self.column!r} does not tell day from month; set "
                f'{self.dialect.key("time_format")}, such as "%d/%m/%Y %H:%M:%S" or "%m/%d/%Y %H:%M:%S"'
            )
        dates = day_first.fill_null(month_first) if is_day_first else month_first.fill_null(day_first)
        for spelling in _DATES:
            dates = dates.fill_null(read(cells, spelling))
        return dates


def _epoch(cells: pl.Series, unit: float) -> pl.Series:
    if cells.dtype.is_integer() and unit < 1:  # nanoseconds have more digits than a float
        return (cells // 1000).cast(pl.Int64, strict=False).cast(_UTC)
    return (cells.cast(pl.Float64) * unit).round().cast(pl.Int64, strict=False).cast(_UTC)
