"""Times as tools, programs and countries write them."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal

import pandas as pd
import polars as pl
import pytest

from vm.config.sources import Capacity, Maintenance
from vm.errors import ConfigError
from vm.ingest.faults import Diagnostics, UnfitError
from vm.ingest.formats.readers import Dialect
from vm.ingest.formats.times import as_instants, time_cells

LOCAL = pd.Timestamp("2025-03-13 18:05:07")
ZONE = "Asia/Taipei"


def read(*columns, time_format=None):
    """The local times in a column of cells, or in a column of dates and one of clocks."""
    names = dict(zip(("date", "time")[-len(columns) :], columns, strict=True))
    source = Maintenance(path=".", time_format=time_format, **{name: name for name in names})
    dialect = Dialect("sensors", source, ZONE, Capacity())
    cells = time_cells(pl.DataFrame(names), {name: name for name in names}, dialect)
    return (
        as_instants(cells, dialect, Diagnostics())
        .dt.convert_time_zone(ZONE)
        .dt.replace_time_zone(None)
        .to_list()
    )


def since(origin, unit, *, is_utc=False):
    span = LOCAL.to_pydatetime() - timedelta(hours=8 * is_utc) - datetime.fromisoformat(origin)
    return span / unit if unit >= timedelta(days=1) else span // unit


@pytest.mark.parametrize(
    "cell",
    [
        "2025-03-13 오후 6:05:07", "2025. 3. 13. 오후 6:05:07", "2025년 3월 13일 목요일 오후 6시 5분 7초",
        "2025年3月13日(木) 18時05分07秒", "2025/03/13 午後 6:05:07", "令和7年3月13日 18:05:07",
        "2025/3/13 下午 06:05:07", "2025年3月13日 星期四 下午6:05:07", "114/03/13 18:05:07",
        "２０２５/０３/１３　１８：０５：０７",  # noqa: RUF001
        "13. März 2025 18:05:07", "Do, 13.03.2025 18:05:07 Uhr", "13.3.2025 18.05.07",
        "13 mars 2025 à 18:05:07",
        "13 de marzo de 2025, 6:05:07 p. m.", "Thu Mar 13 18:05:07 2025", "Thu Mar 13 18:05:07 CST 2025",
        "Thu, 13 Mar 2025 10:05:07 GMT", "March 13th, 2025 at 6:05:07 PM", "13Mar2025:18:05:07",
        "13MAR2025:18:05:07.000", "13-MAR-2025 06.05.07.000000 PM", "2025-03-13-18.05.07.000000",
        "6:05:07.000 PM 3/13/2025", "2025-03-13_18-05-07", "2025/03/13 18:05:07:000", "20250313 18:05:07",
        "2025-03-13 19:05:07 KST", "2025-03-13 19:05:07 GMT+9", "20250313T100507Z",
        "2025-03-13T15:50:07+05:45",
        "250313180507", 250313180507, 2025031318050700, "2025031318050700", 2025031318050700.0,
        20250313180507000, "20250313180507000000", "20250313180507.000", Decimal(2025031318050700),
    ],
)  # fmt: skip
def test_a_spelling_needs_no_setting(cell):
    assert read([cell]) == [LOCAL]


@pytest.mark.parametrize(
    ("cell", "spelling"),
    [
        ("2025031318050737", None), (20250313180507370, None), (20250313180507.37, None),
        ("20250313180507370000", None), ("13.03.2025 18:05:07,37", None), ("2025-03-13 18:05:07:370", None),
        ("13.03.25 18:05:07,370", "%d.%m.%y %H:%M:%S,%f"), ("13.03.25 18:05:07:37", "%d.%m.%y %H:%M:%S:%f"),
        ("13/03/25 18:05:07.37", "%d/%m/%y %H:%M:%S.%f"), (25031318050737, "%y%m%d%H%M%S%f"),
        ("25-03-13 오후 06:05:07.37", "%y-%m-%d %p %I:%M:%S.%f"),
        ("13-Mrz-25 18:05:07.37", "%d-%b-%y %H:%M:%S.%f"),
    ],
)  # fmt: skip
def test_fractions_of_a_second(cell, spelling):
    assert read([cell], time_format=spelling) == [LOCAL + timedelta(seconds=0.37)]


def test_noon_midnight_and_impossible_times():
    cells = ["2025-03-13 오전 12:30", "2025-03-13 下午 12:30", "2025/03/13 午後0:30", "2025-03-13 24:00:00"]
    assert [f"{at:%d %H:%M}" for at in read(cells)] == ["13 00:30", "13 12:30", "13 12:30", "14 00:00"]
    wrong = ["2025-03-13 25:00", "2025-03-13 18:61", "2025-02-30 10:00", "2025-03-13 18:05 IST", "18:05:07"]
    wrong += ["2025-03-13_01", "13 jui 2025", "13/03/25 18:05", "9999-12-31", "Lot 13 2025"]
    assert read(wrong) == [None] * len(wrong)


def test_twelve_digits_are_read_as_the_whole_column_allows():
    assert read([201107150830, 201112310845])[0] == datetime(2011, 7, 15, 8, 30)
    assert read([201107150830, 201107235959])[0] == datetime(2020, 11, 7, 15, 8, 30)
    assert read([481639228333]) == [datetime(1985, 4, 6, 20, 40, 28, 333000)]  # Unix milliseconds
    with pytest.raises(UnfitError, match="two readings"):
        read([201107150830])


@pytest.mark.parametrize(
    ("spelling", "count"),
    [
        ("labview", since("1904-01-01", timedelta(seconds=1), is_utc=True)),
        ("jmp", since("1904-01-01", timedelta(seconds=1))),
        ("sas", since("1960-01-01", timedelta(seconds=1))),
        ("excel", since("1899-12-30", timedelta(days=1))),
        ("matlab", since("0001-01-01", timedelta(days=1)) + 367),
        ("filetime", since("1601-01-01", timedelta(microseconds=1), is_utc=True) * 10),
        ("dotnet", since("0001-01-01", timedelta(microseconds=1)) * 10),
        ("milliseconds since 2000-01-01 UTC", since("2000-01-01", timedelta(milliseconds=1), is_utc=True)),
    ],
)
def test_other_epochs(spelling, count):
    assert read([count], time_format=spelling) == read([str(count)], time_format=spelling) == [LOCAL]


@pytest.mark.parametrize(("count", "clock"), [(3824733907, "labview"), (638774859070000000, "dotnet")])
def test_another_epoch_is_not_taken_for_unix_time(fab, count, clock):
    fab.write("fdc/a.parquet", {"wafer": ["A"], "time": [count], "x": [1]})
    with pytest.raises(ConfigError, match=f'sensors.time_format, such as "{clock}"'):
        fab.take_in()


@pytest.mark.parametrize(
    ("day", "clock", "spelling"),
    [
        (date(2025, 3, 13), time(18, 5, 7), None), ("13.03.2025", "18:05:07", None),
        (datetime(2025, 3, 13), datetime(1899, 12, 30, 18, 5, 7), None), ("2025/3/13", "下午 06:05:07", None),
        ("3/13/2025 0:00", "6:05:07 PM", None), (20250313, 180507, None), (20250313.0, "18:05:07", None),
        (date(2025, 3, 13), timedelta(hours=18, minutes=5, seconds=7), None),
        ("13/03/25", "18:05:07", "%d/%m/%y %H:%M:%S"), (45729, 65107 / 86400, "excel"),
    ],
)  # fmt: skip
def test_date_and_time_in_two_columns(day, clock, spelling):
    assert read([day], [clock], time_format=spelling) == [LOCAL]


def test_a_clock_of_few_digits_must_be_named():
    with pytest.raises(UnfitError, match="minutes or seconds"):
        read([20250313], [830])
    assert read([20250313], [830], time_format="%Y%m%d %H%M") == [datetime(2025, 3, 13, 8, 30)]
    assert read([20250313] * 2, [830, 10000])[0] == datetime(2025, 3, 13, 0, 8, 30)


def test_spellings_of_a_time(fab):
    spellings = [
        "2017-07-15 08:30:00", "2017-07-15T08:30:00.000", "2017/07/15 08:30", "15.07.2017 08:30:00",
        "15/07/2017 08:30", "7/15/2017 8:30 AM", "15-Jul-2017 08:30:00", "July 15, 2017 8:30 am",
        "2017-07-14T23:30:00Z", "2017-07-15 05:00:00+05:30", "2017-07-14 18:30:00 -0500", "20170715T083000",
        20170715083000, 201707150830, 1500075000, 1500075000.0, 1500075000000, 1500075000000000000,
        "20170715083000", "1500075000", "1500075000000", pd.Timestamp("2017-07-15 08:30"),
        pd.Timestamp("2017-07-15 01:30", tz="Europe/Paris").as_unit("ns"),
    ]  # fmt: skip
    fab.set(timezone="Asia/Seoul")
    for place, cell in enumerate(spellings):
        fab.write(f"fdc/{place}.parquet", {"wafer": [f"{place}: {cell}"], "time": [cell], "x": [1]})
    fab.take_in()
    assert fab.quarantine["reason"].tolist() == []
    started = fab.runs["started_at"]
    assert started[started != pd.Timestamp("2017-07-14 23:30Z")].to_dict() == {}
    assert len(started) == len(spellings)


@pytest.mark.parametrize(
    ("cell", "spelling"),
    [("03/04/2025 06:00", "%d/%m/%Y %H:%M"), ("03/04/25 06:00", "%d/%m/%y %H:%M"), (45750.25, "excel")],
)
def test_a_time_with_two_readings_must_be_named(fab, cell, spelling):
    fab.write("fdc/a.csv", {"wafer": ["A"], "time": [cell], "x": [1]})
    with pytest.raises(ConfigError, match=r"in column 'time'.*sensors\.time_format"):
        fab.take_in()
    fab.set(sensors={"time_format": spelling})
    fab.take_in()
    assert fab.runs["started_at"].tolist() == [pd.Timestamp("2025-04-03 06:00Z")]


def test_no_wafer_is_lost_when_the_clocks_change(fab):
    fab.set(timezone="America/Chicago", metrology={"time": "at"})
    fab.write(
        "fdc/a.csv", {"wafer": ["A", "B"], "time": ["2025-11-02 01:30", "2025-03-09 02:30"], "x": [1, 2]}
    )
    fab.write("lab/a.csv", {"wafer": ["A"], "at": ["2025-11-02 01:10"], "depth": [5]})
    fab.take_in()
    assert fab.runs["started_at"].tolist() == [
        pd.Timestamp("2025-11-02 06:30Z"),
        pd.Timestamp("2025-03-09 08:30Z"),
    ]
    assert fab.results() == {"A": 5}
