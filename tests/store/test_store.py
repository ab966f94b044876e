import json

import pandas as pd
import pytest

from vm.errors import StoreError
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


def test_pandas_opens_a_table_directly(tmp_path):
    put(tmp_path, ("007", 1, "old"), ("d", 20, "late"))
    put(tmp_path, ("007", 1, "new"))
    assert pd.read_parquet(tmp_path / "data/notes")[["id", "text"]].to_numpy().tolist() == [
        ["007", "new"],
        ["d", "late"],
    ]


def test_nothing_shows_before_the_commit(tmp_path):
    with writing(tmp_path) as store:
        store.upsert(NOTES, notes(("a", 1, "staged")))
        assert len(store.read(NOTES)) == 1
    assert Store(tmp_path).read(NOTES).empty


def test_a_reader_follows_a_commit_that_replaced_its_files(tmp_path):
    put(tmp_path, ("a", 1, "old"))
    reader = Store(tmp_path)
    put(tmp_path, ("a", 1, "new"))
    assert list(reader.read(NOTES)["text"]) == ["new"]


def test_a_second_writer_is_refused_until_the_first_is_done(tmp_path):
    with (
        writing(tmp_path),
        pytest.raises(StoreError, match="Another job is writing"),
        writing(tmp_path, wait_s=0.05),
    ):
        pass
    put(tmp_path, ("a", 1, "after"))
    assert len(Store(tmp_path).read(NOTES)) == 1


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "manifest.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(StoreError, match="Upgrade vm"):
        Store(tmp_path)


def test_a_lost_file_is_reported(tmp_path):
    put(tmp_path, ("a", 1, "text"))
    next(tmp_path.rglob("*.parquet")).unlink()
    with pytest.raises(StoreError, match="restore it"):
        Store(tmp_path).read(NOTES)


def test_files_that_are_not_the_stores_are_never_swept(tmp_path):
    own = tmp_path / "data" / "traces.parquet"
    own.parent.mkdir()
    own.write_text("a user's file")
    with pytest.raises(StoreError, match="new folder"):
        put(tmp_path, ("a", 1, "text"))
    own.unlink()
    own.parent.rmdir()
    put(tmp_path, ("a", 1, "text"))
    own.write_text("a user's file")
    put(tmp_path, ("b", 1, "text"))
    assert own.exists()
