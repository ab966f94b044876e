"""Reports with labelled fields above their tables."""

import io

import openpyxl
import pytest

REPORT = """DATE:,3/14/2025 10:33,,
,,,
WAFER,A,,
MEAN,2,,
RESULT TYPE,Depth,Fit,
Site #,Value,Value,X
1,1,0.9,-5

2,3,0.8,5
MAX,3,,
,,,
WAFER,B,,
MEAN,7,,
RESULT TYPE,Depth,Fit,
Site #,Value,Value,X
1,7,0.7,-5
MEAN,8,,
Site #,Value,Value,X
1,8,0.6,-5
"""


def workbook(text):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for line in text.splitlines():
        book.active.append([int(cell) if cell.isdigit() else cell or None for cell in line.split(",")])
    book.save(file)
    return file.getvalue()


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
def test_each_site_gets_the_fields_of_its_block_and_of_the_file(read, name):
    rows, _ = read(name, workbook(REPORT) if name == "a.xlsx" else REPORT, "wafer", "date", "site #", "depth")
    assert rows == {
        "Site #": ["1", "2", "MAX", "1", "1"],
        "Depth": ["1", "3", "3", "7", "8"],
        "Fit": ["0.9", "0.8", "", "0.7", "0.6"],
        "X": ["-5", "5", "", "-5", "-5"],
        "DATE": ["3/14/2025 10:33"] * 5,
        "WAFER": ["A", "A", "A", "B", ""],  # the last block names none, and must not take its neighbour's
    }


def test_fields_alone_make_a_row_for_each_block(read):
    rows, _ = read(
        "a.csv", "Wafer: A\nMean: 2\nRange: 1\n\nWafer: B\nRange: 2\nWafer: C\nMean: 4\n", "wafer", "mean"
    )
    assert rows == {"Wafer": ["A", "B", "C"], "Mean": ["2", "", "4"]}


def test_a_trace_takes_from_its_preamble_only_what_is_asked_for(read):
    text = "# Wafer = 007\nLot:,L1,Slot:,3\nTool,7\ntime,power\n1,5\n2,6\n"
    rows, _ = read("a.csv", text, "wafer", "slot", "time")
    assert rows == {"time": ["1", "2"], "power": ["5", "6"], "Wafer": ["007"] * 2, "Slot": ["3"] * 2}


def test_a_block_may_order_its_columns_otherwise(read):
    rows, _ = read(
        "a.csv", "Wafer,A\nsite,cd,depth\n1,2,3\nWafer,B\nsite,depth,cd\n1,6,5\n", "wafer", "depth"
    )
    assert (rows["cd"], rows["depth"]) == (["2", "5"], ["3", "6"])


def test_a_table_with_a_column_for_each_wafer_is_not_read_as_its_first(read):
    rows, _ = read("a.csv", "wafer,A,B\ndepth,1,2\n", "wafer", "depth")
    assert "depth" not in rows
