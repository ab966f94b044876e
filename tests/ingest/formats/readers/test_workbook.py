"""Dates in workbooks."""

import io
from datetime import date, datetime

import pandas as pd


def test_midnight_is_a_time_among_times_and_a_day_among_days(read):
    file = io.BytesIO()
    times = [datetime(2025, 3, 14), datetime(2025, 3, 14, 9)]
    pd.DataFrame({"at": times, "day": date(2025, 3, 14)}).to_excel(file, index=False)
    rows, _ = read("a.xlsx", file.getvalue(), "at")
    assert rows == {"at": ["2025-03-14 00:00:00", "2025-03-14 09:00:00"], "day": ["2025-03-14"] * 2}
