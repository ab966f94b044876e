"""The model's statistical constants. Each fitted model is saved and recorded with them."""

from dataclasses import dataclass

from vm.learn.saved import Saved


@dataclass(frozen=True)
class Settings(Saved):
    """Variances are shares of the target's. Each part of the architecture has its own constants besides."""

    # Wide data.
    features: tuple[int, int] = (64, 160)  # the fewest and the most that a member keeps
    measurements_per_feature: int = 10  # between those; more features than that only add noise
    components: int = 10  # principal components, which stand in for the rest
    longest_delay: int = 32  # runs, after which a sensor may act

    # Strong effects. Odds are those that any candidate of a kind has one.
    modes: int = 4  # of a trace's shape, that compete with the other features
    column_odds: float = 0.015
    part_odds: float = 0.015  # for a part of a trace, and likewise for a whole trace
    block_odds: float = 0.015
    spectrum_odds: float = 15.0  # times its share of the columns
    declared_odds: float = 5.0  # for each feature that the user gave, and each control
    declared_variance: float = 0.1  # of the line on such a feature, even without evidence
    column_effect: tuple[float, float] = (0.2, 1.5)  # the expected variance, and its width on a log scale
    block_effect: tuple[float, float] = (1.0, 3.0)
    most_effects: int = 4
    curve_share: float = 0.1  # of a strong effect's variance, how much more the other sensor kernels get

    # Views that teach a changed sensor. Sizes are in the sensor's own standard deviations.
    least_agreement: float = 0.3  # the share of its changes that the other sensors must predict
    lag: int = 8  # runs, over which those changes are taken
    least_step: float = 0.7
    step_significance: float = 4.5  # in usual differences between two windows
    step_tolerance: float = 0.5  # the share by which a step's own and lasting sizes may differ from it
    ramp_tolerance: float = 0.15  # the same for its first run, since the process takes longer than a sensor
    usual_runs: int = 500  # before a step, which show where the sensor usually lies against the others
    beyond_wander: float = 1.5  # times its standard deviation against them, which a step must exceed
    fading: float = 0.5  # the share of a step, below which it has faded
    fading_runs: int = 33  # over which that share is averaged
    routine_steps: int = 3  # the size that a sensor's steps have reached so often is routine
    beyond_routine: float = 1.25
    measured_since: int = 4  # measurements after a step, from which on they decide whether it was real
    step_evidence: float = 1.0  # the log Bayes factor by which they must favour taking it out
    isolation: float = 0.8  # of the worst sensor's disagreement; a sensor with less only echoes that one
    close_agreement: float = 0.6  # from which the others can tell that a sensor is stuck or rescaled
    disagreement: float = 2.0  # its mean jump against theirs, in usual ones

    # Prior means.
    context_variance: float = 0.012  # of each context kernel, for a component of a wafer map
    regime_share: float = 0.5  # of a sensor kernel's variance, how much more is peculiar to a regime
    noise_variance: float = 0.1
    own_run_odds: float = 1.0  # the log odds of a wafer's own readings against a smoothed layer

    # Prior standard deviations, on a log or logit scale.
    variance_width: float = 2.0
    noise_width: float = 1.5
    kind_width: float = 1.4  # of the relevance of a kind of layer
    layer_width: float = 2.0  # of that of one layer
    feature_width: float = 0.7  # of that of a feature
    cell_width: float = 0.4  # of that of one feature in one layer
    tail_width: float = 2.0  # of how far outlying readings are taken at face value
    skew_width: float = 0.3
    noise_dof: float = 6.0  # Student's t, so that a wild measurement moves little

    # Learning.
    folds: int = 5
    steps: int = 12  # stopping early keeps a member from fitting noise
    learning_rate: float = 0.4  # in prior standard deviations
    batch: int = 300  # the most measurements that are learned from at once, which bounds the cost of a fit
    drift_allowance: float = 2.0  # times its learned variance is added on wide data, and less on narrow

    # Jumps that no sensor shows.
    jump_odds: float = 0.002  # of one between two measurements; more would follow heavy-tailed noise
    outlier_odds: float = 0.01  # that a measurement since the fit is that far off by itself
    jump_variances: tuple[float, ...] = (0.5, 2.0, 8.0)  # each as likely as the others

    # Excursions.
    far: float = 4.0  # the z-score beyond which kernels have no experience
    significance: float = 2.0  # standard errors that an excursion's effect must have
    extrapolation_error: float = 0.15  # the share by which a straight line may be off that far out

    # The blend.
    blend_prior: tuple[float, ...] = (0.6, 0.25, 0.15)  # graph, co-training, baseline
