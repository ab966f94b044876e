"""The model's statistical constants. Each fitted model is saved and recorded with them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    """Times are in typical gaps between a tool's runs, and variances are shares of the target's."""

    # The graph.
    smoothing: tuple[float, ...] = (1.5, 6.0, 60.0)  # the reach of process-order edges, in both directions
    memory: tuple[float, ...] = (1.0, 4.0, 16.0)  # and of those that look back only
    lags: tuple[int, ...] = (1, 4, 8, 16, 32)  # each is the last run of a window that is averaged
    neighbours: int = 10  # similarity edges from each wafer

    # Wide data.
    features: tuple[int, int] = (64, 160)  # the fewest and the most that a member keeps
    measurements_per_feature: int = 10  # between those; more features than that only add noise
    components: int = 10  # principal components, which stand in for the rest

    # Prior means.
    rough_drift: tuple[float, ...] = (4.0, 50.0, 500.0)  # the lengths of Matérn-1/2 kernels on time
    smooth_drift: tuple[float, ...] = (8.0, 40.0)  # and of Matérn-3/2 kernels
    context_variance: float = 0.012  # of each kernel on time, wear, lot and the like
    step_variance: float = 0.04  # of each kernel that allows a step, as at maintenance
    linear_variance: float = 0.3
    labeled_only_linear_variance: float = 0.06
    nonlinear_variance: float = 0.3
    regime_share: float = 0.5  # of those two, how much more is peculiar to a regime
    noise_variance: float = 0.1
    own_run_odds: float = 1.0  # the log odds of a wafer's own readings against a smoothed layer
    lag_odds: float = -1.5  # and of a lagged layer

    # Prior standard deviations, on a log or logit scale.
    variance_width: float = 2.0
    noise_width: float = 1.5
    kind_width: float = 1.4  # of the relevance of a kind of layer
    layer_width: float = 2.0  # of that of one layer
    feature_width: float = 0.7  # of that of a feature
    linear_width: float = 1.0  # of how the linear kernel's relevance and length differ from the other's
    cell_width: float = 0.4  # of that of one feature in one layer
    tail_width: float = 2.0  # of how far outlying readings are taken at face value
    skew_width: float = 0.3
    noise_dof: float = 6.0  # Student's t, so that a wild measurement moves little

    # Learning.
    folds: int = 5
    steps: int = 12  # stopping early keeps a member from fitting noise
    learning_rate: float = 0.4  # in prior standard deviations
    batch: int = 400  # measurements in one step, so that learning costs the same however many there are
    drift_allowance: float = 2.0  # times its learned variance is added on wide data, and less on narrow

    # Excursions.
    far: float = 4.0  # the z-score beyond which kernels have no experience
    significance: float = 2.0  # standard errors that an excursion's effect must have
    extrapolation_error: float = 0.15  # the share by which a straight line may be off that far out

    # The blend.
    blend_prior: tuple[float, ...] = (0.6, 0.25, 0.15)  # graph, co-training, baseline
