"""The report's words and sums, on tables small enough to work out by hand."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from vm.report import accuracy, attention
from vm.report.verdict import verdict_of
from vm.results.comparison import Comparison
from vm.results.evidence import Evidence


@pytest.mark.parametrize(
    ("squares", "headline", "words"),
    [
        ([0.8] * 50, "Better than the baseline", "20% lower"),
        ([1.3] * 50, "Worse than the baseline", "30% higher"),
        (
            [0] * 25 + [1.9] * 25,
            "No clear difference from the baseline",
            "5% lower than the baseline's, which may be",
        ),
        ([0.1] * 3, "Too early to tell", "too few"),
        ([1] * 50, "The same as the baseline", "added nothing"),
    ],
)
def test_the_headline_and_the_finding_agree(squares, headline, words):
    rows = pd.DataFrame({"measured": 0.0, "estimate": np.sqrt(squares), "baseline": 1.0})
    verdict = verdict_of(Comparison("t", pd.Series({"weights": "{}"}), Evidence("live", rows)))
    assert verdict.headline == headline
    assert words in verdict.finding


def test_periods_give_rmse_and_coverage_and_leave_idle_ones_blank():
    times = pd.to_datetime(["2025-01-01 00:10", "2025-01-01 00:20", "2025-01-01 02:30"], utc=True)
    rows = pd.DataFrame({"processed_at": times, "measured": 0.0, "estimate": [1, -7, 2], "baseline": 3.0})
    period, table = accuracy.by_period(rows.assign(lower=[-1, -9, np.nan], upper=[3, -5, np.nan]))
    assert period == "hour"
    np.testing.assert_allclose(
        table[["count", "estimate", "baseline", "coverage"]],
        [[2, 5, 3, 0.5], [0, np.nan, np.nan, np.nan], [1, 2, 3, np.nan]],
    )


def test_a_bias_has_students_interval_where_there_are_enough_errors():
    errors = [1.0, 2, 4, 3, 7, 9]
    table = accuracy.by_tool(pd.DataFrame({"tool": list("aaaaab"), "estimate": errors, "measured": 0.0}))
    low, high = stats.ttest_1samp(errors[:5], 0).confidence_interval()
    np.testing.assert_allclose(table[["bias", "margin"]], [[3.4, (high - low) / 2], [9, np.nan]])


def test_a_thinned_scatter_keeps_a_miss_within_the_usual_range():
    measured = np.random.default_rng(0).normal(size=20_000)
    rows = pd.DataFrame({"measured": measured, "estimate": measured})
    rows.loc[7] = [1, -1]
    kept = accuracy.distinguishable(rows)
    assert 7 in kept.index
    assert len(kept) < 300


def test_reasons_are_counted_by_kind():
    reasons = ["stuck: a, b; incomplete trace", "stuck: c", "too few measurements (3 of 8): the mean"]
    counts = attention.reason_counts(pd.DataFrame({"trust": "low", "reason": reasons}))
    assert counts.to_dict() == {"stuck": 2, "incomplete trace": 1, "too few measurements": 1}
