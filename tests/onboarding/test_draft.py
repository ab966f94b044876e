"""`vm init` drafts a config that works unedited, or says what it needs."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from vm.cli.onboarding import init
from vm.config import load_config
from vm.errors import VmError
from vm.ingest import take_in
from vm.onboarding.draft import draft_config
from vm.store import writing

WAFERS = [f"W{number:02}" for number in range(40)]


@pytest.fixture
def drafted(fab, monkeypatch):
    """Draft a config for the fab's files, and take them in with it unedited."""
    monkeypatch.chdir(fab.folder)

    def draft(*folders):
        init([Path(folder) for folder in folders])
        config = load_config("vm.toml")
        take_in(config, fab.store, now=fab.now)
        return config

    return draft


def test_init_finds_the_parts_of_a_trace_and_of_site_metrology(fab, drafted):
    rows = fab.traces(WAFERS).rename(columns={"wafer": "WaferID", "time": "Stamp"})
    rows = rows.assign(
        MACHINE_ID=2, CHAMBER=[1.0, 1, 2, 2, 3, 3] * 40, RecipeName="R1", LOT_ID="L1", STAGE_TEMP=20
    )
    fab.write("fdc/day-1.parquet", rows[:120])
    fab.write("fdc/day-2.parquet", rows[120:])
    sites = pd.DataFrame(
        {"Substrate": np.repeat(WAFERS[::4], 3), "X": [-1.5, 0, 1.5] * 10, "Y": 0, "깊이 [nm]": 2.5}
    )
    fab.write("lab/sites.csv", sites, sep=";", decimal=",")
    config = drafted("fdc", "lab/sites.csv")
    sensors = config.sensors
    assert (sensors.layout, sensors.key, sensors.time) == ("trace", ("WaferID",), "Stamp")
    assert (sensors.step, sensors.tool, sensors.lot) == ("CHAMBER", "CHAMBER", "LOT_ID")
    assert (sensors.context, sensors.ignore) == (("RecipeName",), ("MACHINE_ID",))
    assert 'path = "fdc/*.parquet"' in Path("vm.toml").read_text()
    assert fab.results("깊이 [nm]") == dict.fromkeys(WAFERS[::4], 2.5)
    with pytest.raises(VmError, match="--force"):
        init([Path("fdc")])


def test_init_finds_a_mostly_empty_target(fab, drafted):
    fab.write("fdc/a.csv", fab.traces(WAFERS, samples=1).assign(cd=[1.5, None, None, None] * 10))
    assert drafted("fdc").sensors.layout == "summary"
    assert len(fab.results("cd")) == 10


def test_init_finds_long_tables_joined_by_lot_and_slot(fab, drafted):
    rows = fab.traces(WAFERS).assign(lot=lambda r: "L" + r["wafer"].str[1], slot=lambda r: r["wafer"].str[2])
    fab.write("fdc/a.csv", rows.melt(["wafer", "lot", "slot", "time"], var_name="sensor"))
    fab.write(
        "lab/a.csv",
        {"LOT": "L1", "SLOT": [1, 1, 2, 2], "PARAMETER": ["cd", "depth"] * 2, "VALUE": [1, 2, 3, 4]},
    )
    assert drafted("fdc", "lab").metrology.targets == ("cd", "depth")
    assert list(fab.results().values()) == [2, 4]
    assert fab.runs["power||mean"].count() == 40


def test_init_marks_what_it_cannot_tell(fab, monkeypatch, capsys):
    monkeypatch.chdir(fab.folder)
    fab.write("fdc/a.csv", "name,when,x\nA,03/04/2025,1\nB,03/05/2025,2\n")
    init([Path("fdc")])
    marked = [
        line.lstrip("# ").split()[0] for line in Path("vm.toml").read_text().splitlines() if "CHECK:" in line
    ]
    assert marked == ["key", "time_format", "targets"]
    with pytest.raises(VmError, match="nowhere"):
        init([Path("nowhere")], force=True)


def guessed(fab, *folders):
    draft = draft_config([fab.folder / folder for folder in folders], fab.folder / "vm.toml")
    values = {
        f"{s}.{key}": guess.value for s, entries in draft.sections.items() for key, guess in entries.items()
    }
    return values, draft.needs


@pytest.mark.parametrize(
    ("spell", "settings"),
    [
        (lambda at: {"Date": at.dt.date, "Time": at.dt.time}, {"date": "Date", "time": "Time"}),
        (
            lambda at: {"일자": at.dt.strftime("%Y.%m.%d"), "시각": at.dt.time},
            {"date": "일자", "time": "시각"},
        ),
        (lambda at: {"Date": at.dt.date, "Stamp": at}, {"date": None, "time": "Stamp"}),
        (lambda at: {"time": (at - pd.Timestamp("1904")).dt.total_seconds()}, {"time_format": "labview"}),
        (lambda at: {"time": at.dt.strftime("%d%b%y:%H:%M:%S")}, {"time_format": "%d%b%y:%H:%M:%S"}),
        (
            lambda at: {"time": at.dt.strftime("%d-%b-%y %I.%M.%S %p")},
            {"time_format": "%d-%b-%y %I.%M.%S %p"},
        ),
        # The 12th, in a file of its own, would not tell day from month.
        (lambda at: {"time": at.dt.strftime("%d/%m/%Y %H:%M:%S")}, {"time_format": "%d/%m/%Y %H:%M:%S"}),
    ],
)
def test_init_finds_the_time(fab, spell, settings):
    rows = fab.traces(start="2025-03-12 23:45")
    fab.write("fdc/a.csv", rows.drop(columns="time").assign(**spell(rows["time"]), cd=[1, None] * 9))
    values, needs = guessed(fab, "fdc")
    assert {key: values.get(f"sensors.{key}") for key in settings} == settings
    assert needs == []


@pytest.mark.parametrize(
    ("name", "ids", "pattern"),
    [
        ("{wafer}.csv", ["wafer"], "{wafer}.csv"),
        ("trace_{wafer}_2025{slot:04}.csv", ["wafer"], "trace_{wafer}_*.csv"),
        ("{wafer}/trace.csv", ["wafer"], "{wafer}/trace.csv"),
        ("{lot}/slot{slot:02}.csv", ["lot", "slot"], "{lot}/slot{slot:d}.csv"),
    ],
)
def test_init_finds_ids_in_the_names_of_files(fab, drafted, name, ids, pattern):
    wafers = pd.DataFrame(
        {"wafer": [f"A_{n}.1" for n in range(6)], "lot": ["L1", "L2"] * 3, "slot": [1, 1, 2, 2, 3, 3]}
    )
    for wafer, (_, rows) in zip(
        wafers.to_dict("records"), fab.traces(range(6)).groupby("wafer"), strict=True
    ):
        fab.write(f"fdc/{name.format(**wafer)}", rows.drop(columns="wafer"))
    fab.write("lab/a.csv", wafers[ids].assign(depth=np.arange(6) + 0.5)[:4])
    assert drafted("fdc", "lab").sensors.filename == pattern
    assert len(fab.runs) == 6
    assert sorted(fab.results().values()) == [0.5, 1.5, 2.5, 3.5]


def test_init_finds_ids_that_only_names_hold(fab, drafted):
    for wafer, rows in fab.traces().groupby("wafer"):
        fab.write(f"fdc/run-{wafer}.csv", rows.drop(columns="wafer"))
        fab.write(f"lab/{wafer}.csv", {"site": [1, 2], "depth": [ord(wafer) - 0.5, ord(wafer) + 0.5]})
    drafted("fdc", "lab")
    assert fab.results() == {"A": 65, "B": 66, "C": 67}


def test_init_reads_numbered_sensors_and_a_gauge_report(fab, drafted):
    rows = fab.traces().rename(columns={"power": "1001", "flow": "1002"})
    fab.write("fdc/a.csv", rows.assign(**{"1003": np.nan, "1004": np.nan}), na_rep="NaN")
    blocks = (
        f"Wafer ID,{wafer}\nSlot,1\nMean,{mean}\nSite,Depth\n1,{mean - 1}\n2,{mean + 1}\n"
        for wafer, mean in (("A", 5.5), ("C", 7.5))
    )
    fab.write("lab/a.csv", "Gauge report\n" + "\n".join(blocks))
    assert drafted("fdc", "lab").metrology.targets == ("Depth",)
    assert fab.results("Depth") == {"A": 5.5, "C": 7.5}
    assert fab.runs["1001||mean"].count() == 3


def test_init_takes_the_date_for_the_id_of_a_daily_table(fab, drafted):
    days = pd.DataFrame(
        {"Date": pd.date_range("2025-01-01", periods=20).date, "shift": ["a", "b"] * 10, "x": 1.5}
    )
    fab.write("fdc/a.csv", days)
    fab.write("lab/a.csv", {"Day": days["Date"][::10], "depth": [2.5, 3.5]})
    drafted("fdc", "lab")
    assert fab.results() == {"2025-01-01": 2.5, "2025-01-11": 3.5}


def test_init_finds_a_historians_flags_and_status_words(fab):
    rows = fab.traces().assign(cd=[1, None] * 9)
    flags = ["Good"] * 17 + ["Bad"]
    fab.write("fdc/a.csv", rows.assign(power_Q=flags, flow=["I/O Timeout", *rows["flow"][1:]]))
    values, _ = guessed(fab, "fdc")
    assert (values["sensors.quality"], values["sensors.missing"]) == (
        {"column": "*_Q"},
        [-9999, "I/O Timeout"],
    )
    fab.write("fdc/a.csv", rows.assign(Quality=flags).melt(["wafer", "time", "Quality"], var_name="tag"))
    assert guessed(fab, "fdc")[0]["sensors.quality"] == {"column": "Quality"}


@pytest.mark.parametrize(
    ("sensors", "metrology", "need"),
    [
        ("wafer,x\nA,1\nB,2\n", "wafer,depth\nA,1\n", "sensors.time"),
        ("wafer,time,x\nA,2025-01-01,1\n", "wafer,depth\nA,thin\n", "metrology.targets"),
        ("wafer,time,x\nA,2025-01-01,1\n", "piece,depth\nZ,1\n", "metrology.key"),
        ("wafer;time;x\nA;2025-01-01;1,250\n", "wafer,depth\nA,1\n", "sensors.decimal"),
    ],
)
def test_init_says_what_it_needs(fab, command, monkeypatch, sensors, metrology, need):
    monkeypatch.chdir(fab.folder)
    fab.write("fdc/a.csv", sensors)
    fab.write("lab/a.csv", metrology)
    assert need in command("init", "fdc", "lab")[1].partition("needs more")[2]


def test_init_gives_a_second_step_its_store_and_overwrites_no_data(fab, command, monkeypatch, files_in):
    monkeypatch.chdir(fab.folder)
    fab.write("fdc/a.txt", fab.traces(WAFERS, samples=1).assign(cd=[1.5, None, None, None] * 10))
    assert command("init", "fdc/a.txt", "--out", "etch.toml")[0] == 0
    config = load_config("etch.toml")
    assert (config.name, config.store.name) == ("etch", "etch-store")
    with writing(config.store) as store:
        take_in(config, store, now=fab.now)
        store.commit()
    before = files_in(fab.folder)
    for out in ("fdc/a.txt", "lab/a.csv", "etch-store/manifest.json"):
        assert command("init", "fdc/a.txt", "--out", out, "--force")[0] == 1
    assert files_in(fab.folder) == before


def test_init_finds_sites_by_their_values_and_results_by_the_row_above(fab, drafted):
    for wafer, rows in fab.traces(WAFERS[:20]).groupby("wafer"):
        fab.write(f"fdc/{wafer}.csv", f"Substrate,{wafer}\n" + rows.drop(columns="wafer").to_csv(index=False))
    block = (
        "WAFER ID,{}\nRESULT TYPE,Depth,Fit\nMEAN,2.5,0.9\nNo.,Value,Value,R\n1,1.5,0.9,0.5\n2,3.5,0.9,9.5\n"
    )
    fab.write("lab/a.csv", "".join(map(block.format, WAFERS[:20])))
    assert drafted("fdc", "lab").metrology.site == ("No.",)
    assert fab.results("Depth") == dict.fromkeys(WAFERS[:20], 2.5)


def test_init_joins_exports_that_differ_in_encoding_and_in_a_slots_zeros(fab, monkeypatch):
    monkeypatch.chdir(fab.folder)
    rows = fab.traces(WAFERS).assign(Lot=lambda r: "L" + r["wafer"].str[1], Slot=lambda r: r["wafer"].str[2])
    fab.write("fdc/a.csv", rows.drop(columns="wafer").rename(columns={"flow": "°C"}), encoding="cp1252")
    fab.write("lab/a.csv", "\ufeffLot,Slot no,depth\nL1,00,1.5\nL1,07,2.5\nL2,03,3.5\n")
    with pytest.raises(VmError, match=r"(?s)fdc: no file there can be read.*pass --encoding"):
        init(["fdc", "lab"])
    init(["fdc", "lab"], encoding="cp1252")
    take_in(load_config("vm.toml"), fab.store, now=fab.now)
    assert fab.results() == {"L1\x1f0": 1.5, "L1\x1f7": 2.5, "L2\x1f3": 3.5}
