"""Through any sequence of events, every row once taken in is in use, or is listed with its reason."""

import contextlib
import itertools
import os

import numpy as np
import pandas as pd
import pytest

from vm.config import load_config
from vm.errors import ConfigError
from vm.pipeline import jobs
from vm.pipeline.updating import update
from vm.results.quarantine import read_retired
from vm.schemas.inputs import MEASUREMENTS, QUARANTINE, RUNS
from vm.store import Store

CONFIG = """name = "step"
{top}
[sensors]
path = "sensors"
layout = "summary"
key = "wafer"
time = "at"
{sensors}
[metrology]
path = "metrology"
targets = "{target}"
{time}
{metrology}
"""
EDITS = [
    {"top": 'timezone = "Asia/Tokyo"'},
    {"sensors": 'skip = { wafer = "*5" }'},
    {"sensors": 'ignore = "flow"'},
    {"metrology": 'only = { wafer = ["*1", "*2", "*3"] }'},
    {"target": "DEPTH"},
    {"target": "width"},
    {"target": "misspelt"},
]


class Killed(BaseException):
    pass


class World:
    """A fab that mistreats its files. Every wafer has a run and a result, whose numbers are its own."""

    def __init__(self, folder, seed):
        self.folder, self.random, self.is_timed = folder, np.random.default_rng(seed), seed % 2 == 0
        self.files, self.wafers, self.clock = {}, 0, itertools.count(1_700_000_000)
        self.taken = {"sensors": set(), "metrology": set()}  # wafers that were in use at some time
        self.deleted = {"sensors": set(), "metrology": set()}  # from the middle of a file
        self.restore()
        for kind in self.taken:
            (folder / kind).mkdir()
        self.write()

    def restore(self):
        self.edit({})

    def edit(self, changes=None):
        self.changes = self.pick(EDITS) if changes is None else changes
        usual = {
            "top": "",
            "sensors": "",
            "metrology": "",
            "target": "depth",
            "time": 'time = "at"' * self.is_timed,
        }
        (self.folder / "vm.toml").write_text(CONFIG.format(**usual | self.changes))

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def save(self, name, numbers):
        self.files[name], numbers = list(numbers), np.array(numbers, dtype=int)
        rows = pd.DataFrame(
            {
                "wafer": [f"W{n}" for n in numbers],
                "at": pd.Timestamp("2025-03-01") + pd.to_timedelta(numbers, "h"),
            }
        )
        if name.startswith("sensors"):
            rows = rows.assign(power=numbers, flow=1.0)
        else:
            rows = rows.assign(at=rows["at"] + pd.Timedelta("30min"), depth=numbers, width=-numbers)
        rows.to_csv(self.folder / name, index=False)
        os.utime(self.folder / name, (tick := next(self.clock), tick))

    def write(self, kept=slice(0)):
        """New wafers, under a name that may have been used before, after the rows that are `kept`."""
        new, label = range(self.wafers, self.wafers + self.random.integers(3, 9)), self.pick("abc")
        self.wafers = new.stop
        for name in (f"{kind}/{label}.csv" for kind in self.taken):
            self.save(name, sorted([*self.files.get(name, [])[kept], *new]))

    def append(self):
        self.write(kept=slice(None))

    def roll(self):
        self.write(kept=slice(self.random.integers(1, 6), None))

    def truncate(self, name):
        self.save(name, self.files[name][: self.random.integers(0, 4)])

    def delete(self, name):
        if len(rows := self.files[name]) > 2:
            self.deleted[name.split("/")[0]].add(rows.pop(self.random.integers(1, len(rows) - 1)))
            self.save(name, rows)

    def archive(self, name):
        (self.folder / name).unlink()
        del self.files[name]

    def rename(self, name):
        other = f"{name.split('/')[0]}/{self.pick('abcd')}.csv"
        (self.folder / name).replace(self.folder / other)
        self.files[other] = self.files.pop(name)

    def job(self):
        config = load_config(self.folder / "vm.toml")
        with contextlib.suppress(ConfigError):
            update(config, lambda store: (jobs.ingest(config, store), store.commit()))

    def killed_job(self, monkeypatch):
        left = iter(range(self.random.integers(0, 14)))

        def dying(call):
            def once(*arguments):
                if next(left, None) is None:
                    raise Killed
                return call(*arguments)

            return once

        with monkeypatch.context() as patch, contextlib.suppress(Killed):
            for name in ("fsync", "replace"):
                patch.setattr(os, name, dying(getattr(os, name)))
            self.job()

    def check(self):
        """Return the wafers in use."""
        store = Store(self.folder / "store")
        runs, results = store.read(RUNS), store.read(MEASUREMENTS)
        joined = results.merge(runs, on="run_id")
        assert runs["key"].is_unique
        assert (joined["value"].abs() == joined.get("power||value", joined["value"])).all()
        in_use = {"sensors": runs["key"], "metrology": joined["key_x"]}
        entries = pd.concat([store.read(QUARANTINE), read_retired(store, ["depth", "DEPTH", "width"])])
        entries = entries[entries["reason"] != ""]
        for kind, entry in (("sensors", "run"), ("metrology", "measurement")):
            in_use[kind] = {int(key[1:]) for key in in_use[kind]}
            listed = {int(key[1:]) for key in entries.loc[entries["kind"] == entry, "key"]}
            if kind == "sensors" or set(results["target"]) == {"depth"}:
                assert self.taken[kind] <= in_use[kind] | listed
                self.taken[kind] |= in_use[kind]
        return in_use


@pytest.mark.parametrize("seed", range(int(os.getenv("SEEDS", "4"))))
def test_every_row_is_in_use_or_listed(tmp_path, seed, monkeypatch):
    world = World(tmp_path, seed)
    world.job()
    for _ in range(14):
        for _ in range(world.random.integers(1, 3)):
            if world.files and world.random.random() < 0.45:
                world.pick([world.truncate, world.delete, world.archive, world.rename])(
                    world.pick(sorted(world.files))
                )
            else:
                world.pick([world.write, world.append, world.roll, world.roll, world.edit, world.restore])()
        world.killed_job(monkeypatch) if world.random.random() < 0.25 else world.job()
        world.check()

    # Under the first config again, only a row that was deleted from the middle of its file may be out of use.
    world.restore()
    world.job()
    in_use, deleted = world.check(), world.deleted
    assert world.taken["sensors"] - in_use["sensors"] <= deleted["sensors"]
    assert world.taken["metrology"] - in_use["metrology"] <= deleted["sensors"] | deleted["metrology"]
    assert len(in_use["metrology"]) > 5
