"""Weights for the parts of an estimate, from their errors on held-out measurements."""

import numpy as np
from scipy.special import softmax

from vm.learn.arrays import Floats
from vm.learn.settings import Settings

_ENOUGH_TO_TELL = 50  # measurements; with fewer, a verdict against the blend is mostly chance
_USUAL_STD = 0.75  # the quantile beyond which an error counts less for having been expected


def blend_weights(errors: Floats, std: Floats, settings: Settings) -> Floats:
    """Bayesian model averaging, tempered since no part is the true model. `errors` is (wafers, parts).

    The last part is the baseline, which has all the weight if the blend is a standard error worse.
    """
    # A regime's only measurement has a huge error, which must not decide.
    errors = (errors / np.maximum(std, np.quantile(std, _USUAL_STD))[:, None]).round(6)
    mse = np.mean(errors**2, axis=0)
    weights: Floats = softmax(np.log(settings.blend_prior) - np.sqrt(len(errors)) * np.log(mse + 1e-12))
    excess = (errors @ weights) ** 2 - errors[:, -1] ** 2
    if len(errors) >= _ENOUGH_TO_TELL and excess.mean() >= excess.std() / np.sqrt(len(errors)):
        return np.eye(1, len(weights), len(weights) - 1).ravel()
    return weights
