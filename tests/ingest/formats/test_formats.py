"""Files as databases, people and spreadsheets save them give the clean file's result, or name the cause."""

import gzip

import openpyxl
import pandas as pd
import pytest

from vm.errors import ConfigError

DEPTHS = pd.DataFrame({"wafer": ["A", "C"], "depth": [1234.5, -0.25]})


def csv(rows, **options):
    return rows.to_csv(index=False, lineterminator="\n", **options)


def grouped(rows, thousands, point):
    marks = str.maketrans({",": thousands, ".": point})
    return rows.map(lambda cell: f"{cell:,}".translate(marks) if isinstance(cell, float) else cell)


SPELLINGS = {
    "tabs": lambda rows: csv(rows, sep="\t"),
    "semicolons and decimal commas": lambda rows: csv(rows, sep=";", decimal=","),
    "thousands points": lambda rows: csv(grouped(rows, ".", ","), sep=";"),
    "thousands commas": lambda rows: csv(grouped(rows, ",", ".")),
    "byte-order mark and CRLF": lambda rows: "\ufeff" + csv(rows).replace("\n", "\r\n"),
    "case and spaces in headers": lambda rows: csv(
        rows.rename(columns={"wafer": " WAFER ", "depth": "Depth"})
    ),
    "title rows": lambda rows: 'sep=,\n"Report,\nfor Monday"\n\nTool,7\n' + csv(rows),
    "empty rows": lambda rows: csv(rows).replace("\n", "\n\n  \n" + "," * (rows.shape[1] - 1) + "\n"),
    "spaces after separators": lambda rows: csv(rows).replace(",", ", "),
    "two exports end to end": lambda rows: csv(rows.iloc[:1]) + csv(rows.iloc[1:]),
    "a separator after each row": lambda rows: csv(rows).replace("\n", ",\n").replace(",\n", "\n", 1),
    "a pandas index": lambda rows: rows.to_csv().rstrip(),
}


@pytest.fixture
def clean(fab):
    other = fab.another()
    other.write("fdc/a.parquet", fab.traces())
    other.write("lab/a.parquet", DEPTHS)
    other.take_in()
    assert other.results() == {"A": 1234.5, "C": -0.25}
    return other


def test_spellings_of_a_text_file(fab, clean, subtests):
    for name, spell in SPELLINGS.items():
        with subtests.test(name):
            other = fab.another()
            other.write("fdc/a.csv", spell(fab.traces()))
            other.write("lab/a.csv", spell(DEPTHS))
            other.take_in()
            other.assert_same(clean)
            assert other.quarantine.empty


def test_shuffled_rows_reversed_columns_and_the_key_as_index(fab, clean):
    fab.write("fdc/a.parquet", fab.traces().sample(frac=1, random_state=0).iloc[:, ::-1].set_index("wafer"))
    fab.write("lab/a.csv.gz", gzip.compress(csv(DEPTHS).encode()))
    fab.take_in()
    fab.assert_same(clean)


def test_a_key_that_pandas_saved_as_a_range(fab):
    rows = fab.traces(samples=1).drop(columns="wafer").set_axis(pd.RangeIndex(7, 10, name="wafer"))
    fab.write("fdc/a.parquet", rows)
    fab.take_in()
    assert fab.runs.index.tolist() == ["7", "8", "9"]


def test_hive_folders_supply_columns_as_text(fab):
    fab.traces(["007", "7", "a/b"]).to_parquet(fab.folder / "fdc", partition_cols=["wafer"])
    fab.write("fdc/_SUCCESS", "")
    fab.take_in()
    assert fab.runs["samples"].to_dict() == {"007": 6, "7": 6, "a/b": 6}


def test_long_tables_equal_wide_ones(fab, clean):
    long = {"long": {"name": "item", "value": "reading"}}
    fab.set(sensors=long, metrology=long)
    samples = fab.traces().melt(["wafer", "time"], var_name="item", value_name="reading").assign(unit="W")
    fab.write("fdc/power.csv", samples[samples["item"] == "power"])
    fab.write("fdc/all.parquet", samples.iloc[10:])
    depths = DEPTHS.assign(other="n.d.").melt("wafer", var_name="item", value_name="reading")
    fab.write("lab/a.csv", depths.replace("depth", "DEPTH"))
    fab.take_in()
    fab.assert_same(clean)


def test_two_readings_of_one_instant_in_a_long_table_are_two_samples(fab):
    fab.set(sensors={"long": {"name": "item", "value": "reading"}})
    rows = {"wafer": "A", "time": fab.start, "item": ["x", "y", "x", "x"], "reading": [1, 5, 3, 1]}
    fab.write("fdc/a.csv", rows)
    fab.take_in()
    assert fab.runs.loc["A", ["samples", "x||sum", "y||sum"]].tolist() == [2, 4, 5]


def test_a_workbook_with_a_cover_sheet_and_titles(fab, clean):
    book = openpyxl.Workbook()
    book.active.append(["Weekly report"])
    sheet = book.create_sheet("data")
    for row in [["Depths"], [], [None, "Wafer", "Depth"], [None, "A", 1234.5], [], [None, "C", "-0.25"]]:
        sheet.append(row)
    book.save(fab.folder / "lab/a.xlsx")
    fab.write("lab/~$a.xlsx", "Excel's lock")
    fab.write("fdc/a.parquet", fab.traces())
    fab.take_in()
    fab.assert_same(clean)

    book.copy_worksheet(sheet)
    book.save(fab.folder / "lab/a.xlsx")
    assert "set metrology.sheet" in fab.take_in().quarantined["reason"][0]
    fab.set(metrology={"sheet": "data"}, capacity={"workbook_gb": 1e-6})
    with pytest.raises(ConfigError, match=r"capacity\.workbook_gb"):
        fab.take_in()


def test_a_wafer_id_merged_over_its_sites(fab):
    book = openpyxl.Workbook()
    for row in [[], ["wafer", "x", "at", "depth"], [7, 1, fab.start.replace(hour=9), 2], [None, 2, None, 4]]:
        book.active.append(row)
    book.active.merge_cells("A3:A4")
    book.active.merge_cells("C3:C4")
    book.save(fab.folder / "lab/a.xlsx")
    fab.write("fdc/a.csv", fab.traces([7]))
    fab.set(metrology={"site": ["x"], "time": "at"})
    fab.take_in()
    assert fab.results() == {"7": 3}
    assert fab.measurements["available_at"].tolist() == [pd.Timestamp("2025-03-14 09:00Z")]


@pytest.mark.parametrize("encoding", ["cp949", "utf-16"])
def test_another_encoding_must_be_named(fab, encoding):
    fab.write("fdc/a.csv", csv(fab.traces(["온도"])).encode(encoding))
    with pytest.raises(ConfigError, match=r"a\.csv.*sensors\.encoding"):
        fab.take_in()
    fab.set(sensors={"encoding": encoding})
    fab.take_in()
    assert fab.runs.index.tolist() == ["온도"]


def test_a_comma_with_two_readings_must_be_named(fab):
    fab.write("fdc/a.parquet", fab.traces())
    fab.write("lab/a.csv", "wafer;depth\nA;1,250\n")
    with pytest.raises(ConfigError, match=r"'1,250' in column 'depth'.*metrology\.decimal"):
        fab.take_in()
    for mark, value in {",": 1.25, ".": 1250}.items():
        fab.set(metrology={"decimal": mark})
        fab.take_in()
        assert fab.results() == {"A": value}


def test_a_space_between_thousands_leaves_the_comma_for_decimals(fab):
    fab.write("fdc/a.parquet", fab.traces())
    fab.write("lab/a.csv", "wafer;depth\nA;1\xa0250,5\n")
    fab.take_in()
    assert fab.results() == {"A": 1250.5}


def test_one_file_does_not_settle_the_doubts_of_another(fab):
    fab.write("fdc/a.csv", "wafer;time;x\nA;2025-03-14 08:00;1,5\n")
    fab.write("fdc/b.csv", "wafer;time;x\nB;2025-03-14 09:00;1,500\n")
    fab.write("fdc/c.csv", "wafer,time,x\nC,2025-03-14 10:00,1.500\n")
    fab.write("fdc/d.csv", "wafer;time;x\nD;2025-03-14 11:00;1.500\n")
    fab.take_in()
    assert fab.runs["x||mean"].to_dict() == {"A": 1.5, "C": 1.5}
    assert fab.quarantine["source"].tolist() == ["fdc/b.csv", "fdc/d.csv"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("wafer,thickness\nA,1\n", r"no column 'depth' \(metrology.targets"),
        ("wafer_no,depth\nA,1\n", r"'wafer' \(metrology.key; is it 'wafer_no'"),
        ("wafer,depth,depth\nA,1,2\n", "more than one column is named depth"),
        ("wafer,depth\nA,1 nm\nB,2 nm\n", "text such as '1 nm'"),
        ('wafer,depth,remark\nA,1,"odd\nB,2,fine\n', "is never closed"),
        ("wafer,depth\n1.23457E+11,1\n", "has lost digits"),
        ("wafer,depth\nA,1,5\nB,2,5\n", "do not have the header's 2 cells"),
    ],
)
def test_a_file_that_does_not_fit_stops_the_job_with_the_cause(fab, content, cause):
    fab.write("fdc/a.parquet", fab.traces())
    fab.write("lab/a.csv", content)
    with pytest.raises(ConfigError, match=cause):
        fab.take_in()
    assert fab.versions.empty
    assert fab.store.state == {}


def test_a_wrong_column_in_many_rows_gives_a_short_message(fab):
    fab.write("fdc/a.parquet", fab.traces(samples=100_000).assign(time="pending"))
    with pytest.raises(ConfigError, match="'pending' in column 'time'") as caught:
        fab.take_in()
    assert len(str(caught.value)) < 300
