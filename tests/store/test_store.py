import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from pandera.errors import SchemaErrors

from vm.errors import DamagedStoreError, StoreError
from vm.schemas.table import TIME, Column, Table
from vm.store import Store, writing

NOTES = Table(
    "notes", "", {"id": Column("str", ""), "at": Column(TIME, ""), "text": Column("str", "")}, ("id",), "at"
)


def day(number):
    return pd.Timestamp(2025, 1, number, tz="UTC")


def notes(*rows):
    return pd.DataFrame(
        [(name, day(number), text) for name, number, text in rows], columns=["id", "at", "text"]
    )


def put(root, *rows):
    with writing(root) as store:
        store.upsert(NOTES, notes(*rows))
        store.commit()


def test_rows_are_replaced_by_key_and_read_by_time(tmp_path):
    put(tmp_path, ("007", 1, "old"), ("b", 5, "sunday"), ("c", 6, "monday"), ("d", 20, "late"))
    put(tmp_path, ("007", 1, "new"))
    assert dict(Store(tmp_path).read(NOTES)[["id", "text"]].to_numpy())["007"] == "new"
    assert list(Store(tmp_path).read(NOTES, since=day(5), until=day(6))["id"]) == ["b", "c"]


def test_a_row_is_replaced_only_if_its_whole_key_agrees():
    table = Table("notes", "", NOTES.columns, ("id", "at"), "at")
    store = Store()
    store.upsert(table, notes(("a", 1, "kept"), ("b", 1, "old"), ("b", 2, "kept")))
    store.upsert(table, notes(("a", 2, "new"), ("b", 1, "new")))
    expected = notes(("a", 1, "kept"), ("a", 2, "new"), ("b", 1, "new"), ("b", 2, "kept"))
    assert store.read(table).sort_values(["id", "at"]).to_numpy().tolist() == expected.to_numpy().tolist()


@pytest.mark.parametrize("spoil", [{"id": "a"}, {"at": pd.NaT}, {"text": 2.7}])
def test_rows_that_breach_their_contract_are_never_committed(tmp_path, spoil):
    with writing(tmp_path) as store:
        store.upsert(NOTES, notes(("a", 1, "sound")))
        store.upsert(NOTES, notes(("a", 1, "replaced")))
        store.commit()
        store.upsert(NOTES, notes(("a", 1, "x"), ("b", 1, "y")).assign(**spoil))
        store.upsert(NOTES, notes(("c", 1, "sound")))
        with pytest.raises(SchemaErrors):
            store.commit()
    assert list(Store(tmp_path).read(NOTES)["text"]) == ["replaced"]


def texts(root):
    return sorted(Store(root).read(NOTES)["text"])


def newest_file(root):
    return root / max(part.path for part in Store(root).head.files.values())


def test_pandas_opens_a_tables_folder_directly(tmp_path):
    put(tmp_path, ("007", 1, "old"), ("d", 20, "late"))
    put(tmp_path, ("007", 1, "new"))
    rows = pd.read_parquet(tmp_path / "data/notes")
    assert rows[["id", "text"]].to_numpy().tolist() == [["007", "new"], ["d", "late"]]


def test_nothing_shows_before_the_commit(tmp_path):
    with writing(tmp_path) as store:
        store.upsert(NOTES, notes(("a", 1, "staged")))
        assert len(store.read(NOTES)) == 1
    assert Store(tmp_path).read(NOTES).empty


def test_a_few_commits_are_kept_and_a_reader_of_an_older_one_catches_up(tmp_path):
    put(tmp_path, ("a", 1, "0"))
    slow, slower = Store(tmp_path), Store(tmp_path)
    put(tmp_path, ("a", 1, "1"))
    assert list(slow.read(NOTES)["text"]) == ["0"]
    for number in range(2, 12):
        put(tmp_path, ("a", 1, str(number)))
    assert list(slower.read(NOTES)["text"]) == ["11"]
    assert 4 <= len(list(tmp_path.glob("objects/notes/*"))) == len(list(tmp_path.glob("commits/*"))) <= 5


def test_a_second_writer_is_refused_until_the_first_is_done(tmp_path):
    with (
        writing(tmp_path),
        pytest.raises(StoreError, match="Another job is writing"),
        writing(tmp_path, wait_s=0.05),
    ):
        pass
    put(tmp_path, ("a", 1, "after"))
    assert texts(tmp_path) == ["after"]


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "manifest.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(StoreError, match="Upgrade vm"):
        Store(tmp_path)


@pytest.mark.parametrize("columns", [None, ["text"]])
@pytest.mark.parametrize(
    "spoil",
    [
        Path.unlink,
        lambda p: p.write_bytes(p.read_bytes()[:-9]),
        lambda p: p.write_bytes(p.read_bytes().replace(b"word", b"ward")),
    ],
    ids=["lost", "cut short", "one letter"],
)
def test_a_damaged_file_is_named(tmp_path, spoil, columns):
    put(tmp_path, ("a", 1, "word"))
    spoil(path := newest_file(tmp_path))
    with pytest.raises(DamagedStoreError, match=path.name):
        Store(tmp_path).read(NOTES, columns=columns)


def test_the_older_versions_of_a_damaged_file_are_not_cleared_away(tmp_path):
    for text in ("sound", "word"):
        put(tmp_path, ("a", 1, text))
    path, files = newest_file(tmp_path), set(tmp_path.glob("objects/notes/*"))
    path.write_bytes(path.read_bytes().replace(b"word", b"ward"))
    for number in range(8):
        put(tmp_path, ("b", 20, str(number)))
    assert all(file.exists() for file in files)


@pytest.mark.parametrize("manifest", ["older", "damaged", "altered", "lost"])
def test_a_copy_stands_in_for_the_manifest(tmp_path, manifest):
    put(tmp_path, ("a", 1, "first"))
    path = tmp_path / "manifest.json"
    older = path.read_bytes()
    put(tmp_path, ("b", 20, "second"))
    contents = {
        "older": older,
        "damaged": older[:50],
        "altered": path.read_bytes().replace(b"notes", b"notez"),
    }
    path.write_bytes(contents[manifest]) if manifest in contents else path.unlink()
    assert texts(tmp_path) == ["first", "second"]
    put(tmp_path, ("c", 1, "third"))
    assert texts(tmp_path) == ["first", "second", "third"]


def test_files_of_commits_that_no_manifest_knows_stop_a_writer(tmp_path):
    put(tmp_path, ("a", 1, "first"))
    older = (tmp_path / "manifest.json").read_bytes()
    for number in range(3):
        put(tmp_path, (str(number), 20, "later"))
    (tmp_path / "manifest.json").write_bytes(older)
    shutil.rmtree(tmp_path / "commits")
    with pytest.raises(StoreError, match="newer than every manifest"):
        put(tmp_path, ("c", 1, "third"))


def test_files_that_are_not_the_stores_are_never_cleared_away(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/traces.parquet").write_text("a user's file")
    with pytest.raises(StoreError, match="new folder"):
        put(tmp_path, ("a", 1, "text"))
    shutil.rmtree(tmp_path / "data")
    put(tmp_path, ("a", 1, "text"))
    paths = [tmp_path / folder / "traces.parquet" for folder in ("data", "data/notes", "objects/notes")]
    for path in paths:
        path.write_text("a user's file")
    put(tmp_path, ("b", 1, "text"))
    assert all(path.exists() for path in paths)


def test_a_record_cannot_be_deleted_from():
    with pytest.raises(AssertionError, match="never deleted"):
        Store().delete(NOTES, notes(("a", 1, "text")))
