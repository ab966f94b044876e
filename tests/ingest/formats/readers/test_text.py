"""Short rows, cut files and names that hold ids."""

import gzip

import pytest

from vm.ingest.faults import UnfinishedError, UnfitError


@pytest.mark.parametrize(
    ("lines", "last", "lost"),
    [
        (["A,1,2", "B,3,4,checked", "C,5,6"], ["", "checked", ""], 0),
        (["A,1,2", "B,3,4,checked"], ["", "checked"], 0),
        (["A,1,2,3", "B,3,4", "C,5,6", "Total"], ["3", "", ""], 1),
        (["A,1,2,3", "B,3,4", "C,5,6,7"], ["3", "7"], 1),  # it may have lost any of its cells
        (["A,1,2,", "B,3,4", "C,5,6", "D,7,8,9"], ["", "9"], 2),  # this writer does write empty cells
    ],
)
def test_rows_may_leave_out_empty_last_cells(read, lines, last, lost):
    rows, set_aside = read("a.csv", "\n".join(["wafer,x,y,z", *lines, ""]), "wafer")
    assert (rows["z"], set_aside) == (last, lost)


def test_a_compressed_file_that_ends_early_may_still_be_growing(read):
    whole = gzip.compress("".join(["wafer,x\n", *(f"W{n},{n}\n" for n in range(9000))]).encode())
    with pytest.raises(UnfinishedError):
        read("a.csv.gz", whole[:-100], "wafer")


@pytest.mark.parametrize("text", ["wafer,x", "wafer,x\n", "Title\nwafer,x\n\n\n"])
def test_a_header_alone_is_a_file_without_rows(fab, text):
    fab.write("fdc/a.csv", fab.traces())
    fab.write("fdc/b.csv", text.replace("x", "time,x"))
    assert (fab.take_in().files_read, len(fab.quarantine)) == (2, 0)


@pytest.mark.parametrize(
    ("name", "pattern", "ids"),
    [
        ("L1/007.csv", "{lot}/{wafer}.csv", ["L1", "007"]),
        ("L1_s07_2025_03.CSV", "{lot}_s{wafer:d}_*.csv", ["L1", "7"]),
        ("L1-A_1.2_0600.csv", "{lot}-{wafer}_*.csv", ["L1", "A_1.2"]),
    ],
)
def test_a_files_name_gives_columns(read, name, pattern, ids):
    rows, _ = read(name, "x,y\n1,2\n", "lot", "wafer", "x", filename=pattern)
    assert rows["lot"] + rows["wafer"] == ids
    with pytest.raises(UnfitError, match=r"sensors\.filename"):
        read("other.txt", "x,y\n1,2\n", filename=pattern)
