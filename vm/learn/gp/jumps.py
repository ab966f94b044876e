"""Lasting jumps of the target that no sensor shows, on one tool or on all at once.

Drift kernels are learned from the quiet times, so they would take a dozen measurements to follow a jump. Each
gap between two measurements is therefore tested for one, by its Bayes factor against the process. The likely
ones join the covariance as random steps. This happens whenever a measurement comes, and needs no refit.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from vm.learn.arrays import Floats, Ints, Mask, Rows, Singles, members
from vm.learn.gp.process import inverse_factor
from vm.learn.inputs import Inputs
from vm.learn.settings import Settings

NEWEST = 200  # measurements; an older jump is left to the drift, and to the shifts that are on record
_MOST_JUMPS = 3
_NEGLIGIBLE = 0.03  # of the variance with which the measurements can tell a jump's size


@dataclass(frozen=True)
class Gaps(Rows):
    """Spans of time between two measurements, in each of which the target may have jumped."""

    tool: Ints
    is_shared: Mask  # whether the jump would be on all tools
    start: Floats
    end: Floats

    @classmethod
    def between(cls, measured: Inputs) -> Self:
        """Return the gaps between the newest measurements of each tool, and between those of all tools."""
        time = measured.coordinates["time"][-NEWEST:, 0]
        tools = members(measured.labels["tool"][-NEWEST:])
        strands = [(tool, False, np.unique(time[rows])) for tool, rows in tools.items()]
        if len(tools) > 1:
            strands.append((0, True, np.unique(time)))
        gaps = [np.broadcast_arrays(tool, is_shared, at[:-1], at[1:]) for tool, is_shared, at in strands]
        return cls(*map(np.concatenate, zip(*gaps, strict=True)))

    def passed(self, inputs: Inputs) -> Floats:
        """Return the probability that each wafer came after a jump in each gap: (wafers, gaps)."""
        share = ((inputs.coordinates["time"] - self.start) / (self.end - self.start)).clip(0, 1)
        return np.asarray(share * (self.is_shared | (inputs.labels["tool"][:, None] == self.tool)))

    def log_odds(self, settings: Settings) -> Floats:
        """Return each gap's prior log odds of a jump. Half of them go by its length."""
        lengths = self.end - self.start
        return np.asarray(np.log(settings.jump_odds * (1 + lengths / lengths.mean()) / 2))


def add_jumps(
    root: Floats, latent: Floats, is_blind: Mask, steps: Floats, log_odds: Floats, settings: Settings
) -> Floats:
    """Return the variance of each possible jump, and put the likely ones into `root`, in place.

    `root` is the inverse Cholesky factor of a process's covariance. `steps` has a column for each jump, which
    marks the measurements that it would move. Those that are `is_blind` have no say, so that their held-out
    errors stay honest.
    """
    first = int(steps.any(axis=1).argmax())  # the factor's earlier rows stay as they are
    corner = root[first:, first:]
    steps = steps[first:]
    # Single precision is enough to tell which jumps are likely.
    whitened = np.matmul(corner, steps, dtype=np.float32)
    seen = np.hstack([whitened, root[first:] @ latent[:, None]], dtype=np.float32)
    hidden = np.linalg.qr(corner[:, is_blind[first:]])[0].astype(np.float32)
    seen -= hidden @ (hidden.T @ seen)
    variances = np.zeros(len(log_odds))
    for _ in range(_MOST_JUMPS):
        found, probability = _likeliest(seen[:, :-1], seen[:, -1], log_odds, settings)
        variances += found
        if probability < 0.5:
            break
        seen = _whitening(seen[:, :-1], found).astype(np.float32) @ seen
    if len(likely := np.flatnonzero(variances)):
        root[first:] = _whitening(corner @ steps[:, likely], variances[likely]) @ root[first:]
    return variances


def _likeliest(steps: Singles, y: Singles, log_odds: Floats, settings: Settings) -> tuple[Floats, float]:
    """Return one more jump's variance, shared out among the gaps, and the probability that there is one.

    `steps` and `y` are whitened, so that this is a regression on one of many columns (Wang et al., 2020).
    """
    precision = np.einsum("ij,ij->j", steps, steps)
    prior = np.array(settings.jump_variances)[:, None]
    variance = prior / (1 + prior * precision)
    mean = variance * (y @ steps)
    odds = log_odds - np.log(len(prior)) + (np.log(variance / prior) + mean**2 / variance) / 2
    shares = np.exp(odds - np.logaddexp.reduce(odds, axis=None, initial=0))
    probability = float(shares.sum())
    # A normal step with the jump's expected square would follow a doubtful one too far.
    found = probability * (shares * (variance + mean**2)).sum(axis=0)
    return found * (found * precision > _NEGLIGIBLE), probability


def _whitening(steps: Floats | Singles, variances: Floats) -> Floats:
    """Return what whitens a white series again once jumps with these `variances` are added to it."""
    scaled = steps[:, variances > 0] * np.sqrt(variances[variances > 0])
    return inverse_factor(np.eye(len(steps)) + scaled @ scaled.T)
