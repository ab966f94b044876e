"""Which wafers to measure next."""

from itertools import cycle

import numpy as np

from vm.learn.arrays import Floats, Ints
from vm.schemas.results import AT_RISK

_TURNS = ("informative", "routine", "at risk", "informative")


def choose(doubt: Floats, risk: Floats, lottery: Ints, budget: int) -> list[tuple[int, str]]:
    """Rank up to `budget` candidates, so that any first N of them are a sound plan for N.

    `doubt` is the covariance of their unknown measurements. An informative pick is the one that removes
    most variance from the others. A routine pick has the lowest `lottery` number, which knows nothing of
    the wafer, so errors on routine picks are unbiased. A turn with no wafer at risk is informative.
    """
    doubt, picks = doubt.copy(), list[tuple[int, str]]()
    is_open = np.ones(len(risk), dtype=bool)
    routine = np.argsort(lottery)[: (budget + 2) // len(_TURNS)].tolist()
    is_open[routine] = False  # set aside first, or the other picks would skew them
    for _, turn in zip(range(min(budget, len(risk))), cycle(_TURNS), strict=False):
        if routine and (turn == "routine" or not is_open.any()):
            pick, why = routine.pop(0), "routine"
        elif turn == "at risk" and (risk[is_open] >= AT_RISK).any():
            pick, why = int(np.where(is_open, risk, -1).argmax()), turn
        else:
            own = np.maximum(np.diag(doubt), 1e-300)
            gain = np.einsum("ij,ij->j", doubt, doubt) / own - own
            pick, why = int(np.where(is_open, gain, -np.inf).argmax()), "informative"
        picks.append((pick, why))
        is_open[pick] = False
        doubt -= np.outer(doubt[pick], doubt[pick] / max(doubt[pick, pick], 1e-300))
    return picks
