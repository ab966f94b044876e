"""Answers: does this help on my data, and how little may I measure?"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

import numpy as np
import pandas as pd

from vm.config import Config
from vm.errors import VmError
from vm.estimate.columns import informative_columns
from vm.estimate.fitting import as_wafers, configured_views, sensors_of
from vm.estimate.screening import usable_values
from vm.evaluation import protocols
from vm.evaluation.metrics import COLUMNS, scores
from vm.evaluation.rivals import RIVALS, Case
from vm.evaluation.schedule import Schedule, with_main_model
from vm.evaluation.subject import Subject
from vm.evaluation.trial import CO_TRAINING, Trial
from vm.history.blind_spots import BlindSpot
from vm.history.window import Window
from vm.learn.classic import CLASSIFIERS, REGRESSORS, Diagnosis, diagnose
from vm.learn.features.scores import Scores
from vm.learn.model import FEWEST_MEASUREMENTS
from vm.learn.views import find_views
from vm.pipeline.hooks import Progress

ABLATION = ("baseline", "graph only", CO_TRAINING, "vm")
_PRODUCT = ("vm", "baseline", "graph only")
_THINNED = ["vm", "baseline", "moving average"]


@dataclass(frozen=True, repr=False)
class Evaluation:
    """`scores` has a row per target, protocol, method and tool. Its protocol `thinned` is the share curve."""

    scores: pd.DataFrame
    diagnoses: dict[str, Diagnosis]
    skipped: dict[str, int]  # targets with too few measurements, and their number
    blind_spots: dict[str, list[BlindSpot]]  # by target: the wafers that no score speaks for

    def __repr__(self) -> str:
        rows = self.scores.query("method == 'vm' and tool == 'all' and protocol != 'thinned'")
        lines = [
            f"  {row.target}, {row.protocol}: RMSE {row.rmse:.4g} on {row.count:,} wafers, {row.verdict}"
            for row in rows.itertuples()
        ]
        return "\n".join([f"<Evaluation with {len(self.scores):,} rows of `scores`", *lines]) + ">"

    def curve(self, target: str) -> pd.DataFrame:
        """Return the MSE of first estimates by share measured, a column per method."""
        rows = self.scores.query("target == @target and tool == 'all' and protocol == 'thinned'")
        return rows.pivot_table(index="share", columns="method", values="mse").reindex(columns=_THINNED)


def evaluate(
    config: Config,
    *,
    methods: Sequence[str] = (),
    every: timedelta | None = None,
    progress: Progress | None = None,
) -> Evaluation:
    """Score the newest window of runs. `methods` names challengers, or is `["all"]`. Nothing is stored."""
    challengers = _challengers(config, methods)
    subject = Subject.load(config, progress)
    window = subject.window

    rows = []
    diagnoses = {}
    skipped = {}
    spots = {}
    for target in config.metrology.all_targets:
        truth = subject.truth(target)
        others = [name for name in challengers if name in REGRESSORS or target in config.specs]
        trial = Trial(config, target, [CO_TRAINING, *RIVALS, *others])
        found = list(_Study(subject, truth, progress).scores(trial, every))
        if found:
            rows += found
            diagnoses[target] = _diagnose(config, window, truth)
            spots[target] = _blind_spots(subject, config, target)
        else:
            skipped[target] = len(truth)
    if not rows:
        raise VmError(f"Too few measurements to hide any: {skipped}. It takes about 12, from several lots.")
    return Evaluation(pd.DataFrame(rows, columns=COLUMNS), diagnoses, skipped, spots)


@dataclass(frozen=True)
class _Study:
    """One target's evaluation, under every protocol."""

    subject: Subject
    truth: pd.DataFrame
    progress: Progress | None

    def scores(self, trial: Trial, every: timedelta | None) -> Iterator[dict[str, object]]:
        if len(self.truth) <= FEWEST_MEASUREMENTS:
            return
        subject = self.subject
        folds = protocols.hindsight(subject.known, subject.window, self.truth)
        yield from self._score(trial, "hindsight", folds, protocols.FOLDS)
        cutoffs = protocols.forward_cutoffs(subject.window, self.truth, every)
        yield from self._score(
            trial, "forward", protocols.forward(subject.history, cutoffs), cutoffs.nunique()
        )
        replay = replace(subject.replay(trial.target, every), config=with_main_model(trial.config))
        for _, answers in replay.of_ladder(self.progress, is_spread=False):
            for row in scores(answers, _THINNED, trial.config, trial.target):
                yield {"target": trial.target, "protocol": "thinned"} | row

    def _score(
        self, trial: Trial, protocol: str, folds: Iterable[protocols.Fold], count: int
    ) -> Iterator[dict[str, object]]:
        parts = []
        for done, part in enumerate(trial.answers(folds, is_in_time=protocol == "forward"), 1):
            parts += [part] if len(part) else []
            if self.progress:
                self.progress(f"{trial.target}, {protocol}", done, count)
        if parts:
            answers = pd.concat(parts).merge(
                self.truth[["run_id", "check_value"]].rename(columns={"check_value": "truth"})
            )
            for row in scores(answers, [*_PRODUCT, *trial.methods], trial.config, trial.target):
                yield {"target": trial.target, "protocol": protocol} | row


def _challengers(config: Config, methods: Sequence[str]) -> list[str]:
    """Return the challengers that were asked for, and the one that the config serves."""
    known = [*REGRESSORS, *CLASSIFIERS]
    wanted = {*(known if "all" in methods else methods), config.model.method} - {*_PRODUCT, *RIVALS}
    for name in sorted(wanted - set(known)):
        raise VmError(f"{name!r} is no method. Choose all, or among: {', '.join(known)}.")
    return [name for name in known if name in wanted]


def _blind_spots(subject: Subject, config: Config, target: str) -> list[BlindSpot]:
    """Return the blind spots that a job would find. They depend on which sensors its model relies on."""
    known = subject.known
    newest = np.array([len(subject.window.runs) - 1])
    schedule = Schedule(with_main_model(config), target)
    return schedule.estimate(subject.window, newest, known.cutoff, known.maintenance).blind_spots


def _diagnose(config: Config, window: Window, truth: pd.DataFrame) -> Diagnosis:
    columns = informative_columns(window)
    wafers = as_wafers(window, columns)
    y = usable_values(truth, len(window.runs))
    X = Scores.fit(wafers.X, wafers.regime).transform(wafers.X, wafers.regime)
    views = configured_views(config, columns) or find_views(X, sensors_of(columns).tolist())
    residuals = y - Case(wafers, y, np.arange(0)).level
    return diagnose(X, residuals / (np.nanstd(residuals) or 1), views, random_state=0)
