import numpy as np
import pandas as pd
import pytest

from vm.history.blind_spots import blind_spots
from vm.history.sampling import is_overdue

RUNS = np.arange(600)
SLOT = RUNS % 25


def runs(**labels):
    """Lots of 25 with a pause between them."""
    started = pd.Timestamp("2025-01-01", tz="UTC") + pd.to_timedelta(5 * RUNS + 60 * (RUNS // 25), "min")
    lots = (RUNS // 25).astype(str)
    return pd.DataFrame({"started_at": started, "tool": "A", "context": "", "lot": lots} | labels)


@pytest.mark.parametrize(("labels", "where"), [({}, "of a lot"), ({"lot": ""}, "after a pause")])
def test_first_wafers_are_a_kind_apart_with_or_without_a_lot_column(labels, where):
    def found(is_measured):
        return [str(spot) for spot in blind_spots(runs(**labels), is_measured)]

    assert found(np.isin(SLOT, [2, 5, 8])) == [f"the first wafer {where} (24 of 600 runs)"]
    assert (
        found(SLOT == 0)
        == found((SLOT == 0) | (RUNS == 7))
        == [f"all but the first wafer {where} (576 of 600 runs)"]
    )
    assert found(np.isin(SLOT, [0, 12])) == found(RUNS < 0) == []


def test_lots_of_one_wafer_and_a_steady_flow_have_no_first_wafers():
    steady = pd.date_range("2025-01-01", periods=600, freq="5min", tz="UTC")
    assert blind_spots(runs(lot=RUNS.astype(str)), SLOT == 3) == []
    assert blind_spots(runs(lot="", started_at=steady), SLOT == 3) == []


def test_a_tool_or_recipe_is_named_once_and_before_any_pair():
    tool, recipe = np.array(list("ABC"))[RUNS // 200], np.array(list("xyz"))[RUNS // 25 % 3]
    is_measured = (tool != "C") & (recipe != "z") & ~((tool == "B") & (recipe == "y"))
    spots = blind_spots(runs(tool=tool, context=recipe), is_measured)
    assert [spot.wafers for spot in spots] == ["tool C", "context z", "tool B with context y"]
    assert list(sum(spot.is_within for spot in spots)) == list(~is_measured)


def overdue(rows, delay="0h"):
    table = runs()
    arrived = table["started_at"][rows] + pd.Timedelta(delay)
    return np.flatnonzero(is_overdue(table, pd.DataFrame({"row": rows, "available_at": arrived}), RUNS))


def test_runs_are_overdue_by_the_tools_habit():
    assert list(overdue(RUNS[:401:5])) == list(range(451, 600))
    assert list(overdue(np.r_[0:101:5, 400:600:5])) == list(range(151, 350))
    assert not overdue(RUNS[RUNS % 150 < 5]).size  # one lot in six
    assert not overdue(RUNS[:401:5], delay="24h").size  # the rest are still at the lab
