"""How a target that is seldom measured gains from those that are measured more often."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self, TypeVar

import numpy as np
import pandas as pd

from vm.estimate.state import Borrowed, Conditioned, Lent
from vm.estimate.task import Related, Task
from vm.learn.arrays import Floats, Ints
from vm.learn.folds import find_groups
from vm.learn.model import FEWEST_MEASUREMENTS, Posterior, Prediction
from vm.learn.transfer import Cases, Transfer

_MORE_OFTEN = 1.5  # times as many measurements; targets that are measured together have nothing to add


class _Lender(Protocol):
    @property
    def related(self) -> Related | None: ...


_Result = TypeVar("_Result", bound=_Lender)


def more_frequent(measurements: pd.DataFrame, target: str) -> list[str]:
    """Return the targets that `target` may gain from."""
    return _more_frequent(measurements["target"].value_counts().to_dict(), target)


def _more_frequent(counts: dict[str, int], target: str) -> list[str]:
    own = counts.get(target, 0)
    return sorted(name for name, count in counts.items() if count >= _MORE_OFTEN * own >= FEWEST_MEASUREMENTS)


def frequent_first(
    tasks: Sequence[Task], estimate_all: Callable[[list[Task]], Iterable[_Result]]
) -> dict[str, _Result]:
    """Estimate each task of one window once, and give it what the more frequent targets found.

    `estimate_all` gets tasks that do not depend on each other.
    """
    measurements = tasks[0].window.measurements
    counts = measurements["target"].value_counts().to_dict() if len(tasks) > 1 else {}
    counts = {task.target: counts.get(task.target, 0) for task in tasks}
    lenders = {target: _more_frequent(counts, target) for target in counts}
    results: dict[str, _Result] = {}

    def prepared(task: Task) -> Task:
        related = tuple(filter(None, (results[name].related for name in lenders[task.target])))
        if not (rarer := [name for name in counts if task.target in lenders[name]]):
            return replace(task, related=related)
        wanted = np.unique(measurements["row"][measurements["target"].isin(rarer)])
        return replace(task, related=related, wanted=wanted)

    while waiting := [task for task in tasks if task.target not in results]:
        ready = [prepared(task) for task in waiting if results.keys() >= set(lenders[task.target])]
        results |= zip([task.target for task in ready], estimate_all(ready), strict=True)
    return {target: results[target] for target in counts}


def lend(
    task: Task, model: Conditioned, posterior: Posterior, asked: Prediction, y: Floats, earlier: Lent | None
) -> tuple[Related | None, Lent | None]:
    """Return what the rarer targets get of this one, and the part of it that the next call may reuse."""
    if not len(task.wanted):
        return None, None
    given, later = np.split(task.wanted, [task.wanted.searchsorted(len(model.y))])
    if not (earlier and earlier.model is model and np.array_equal(earlier.rows, given)):
        earlier = Lent(model, given, model.posterior.predict(given).estimate, model.posterior.inputs(given))
    estimated = np.full(len(y), np.nan)
    estimated[task.asked] = asked.estimate
    estimated[given] = earlier.estimates
    inputs = earlier.inputs
    if len(later):
        inputs += posterior.inputs(later)
        estimated[later] = posterior.predict(later).estimate
    return Related(task.target, y, estimated, posterior, task.wanted, inputs), earlier


@dataclass(frozen=True)
class Blend:
    """A target's estimates, with whatever the related targets add to its own model's."""

    held_out: Prediction  # for the measured runs
    asked: Prediction
    effects: dict[str, Floats]  # what was added to the asked runs, under the closest target's name
    borrowed: Borrowed | None  # for the next call

    @classmethod
    def of(
        cls,
        task: Task,
        model: Conditioned,
        posterior: Posterior,
        asked: Prediction,
        y: Floats,
        earlier: Borrowed | None,
    ) -> Self:
        """Blend the `asked` runs' estimates. `earlier` is reused if it was learned from the same inputs."""
        if not task.related:
            return cls(model.held_out, asked, {}, None)
        wafers = posterior.wafers

        def cases(rows: Ints, own: Prediction) -> Cases:
            others = np.column_stack([related.estimated[rows] for related in task.related])
            return Cases(
                rows, wafers.time[rows], wafers.tool[rows], wafers.regime[rows], own.estimate, own.std, others
            )

        def covariance(column: int, rows: Ints, learned: Ints) -> Floats:
            return task.related[column].covariance(rows, learned)

        rows = np.flatnonzero(~np.isnan(y))
        learned = cases(rows, model.held_out)
        measured = np.column_stack([related.measured[rows] for related in task.related])
        samples = [related.measured[~np.isnan(related.measured)] for related in task.related]
        inputs = np.concatenate([learned.others, measured, *samples], axis=None)
        if not (
            earlier and earlier.model is model and np.array_equal(earlier.inputs, inputs, equal_nan=True)
        ):
            groups = find_groups(wafers[: len(model.y)], ~np.isnan(model.y))
            fitted = Transfer.fit(learned, y[rows], groups, measured, samples, covariance)
            earlier = Borrowed(model, inputs, fitted)
        if not (transfer := earlier.transfer):
            return cls(model.held_out, asked, {}, earlier)

        estimate = transfer.predict(cases(task.asked, asked), covariance)
        is_measured = ~np.isnan(y[task.asked])
        estimate[is_measured] = transfer.held_out[rows.searchsorted(task.asked[is_measured])]
        return cls(
            replace(model.held_out, estimate=transfer.held_out, std=transfer.std_factor * model.held_out.std),
            replace(asked, estimate=estimate, std=transfer.std_factor * asked.std),
            {task.related[transfer.closest].target: estimate - asked.estimate},
            earlier,
        )
