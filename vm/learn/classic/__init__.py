"""The classic semi-supervised methods, as challengers to the main model."""

from vm.learn.classic.clusters import ClusterThenLabelRegressor, GaussianMixtureRegressor
from vm.learn.classic.diagnosis import Diagnosis, diagnose
from vm.learn.classic.embedding import RbfBasis, RelevanceEmbedding
from vm.learn.classic.graphs import HarmonicRegressor, LaplacianRegressor
from vm.learn.classic.multiview import MultiViewRegressor
from vm.learn.classic.neighbours import CoregRegressor, PropagatingNeighbourRegressor
from vm.learn.classic.registry import CLASSIFIERS, REGRESSORS
from vm.learn.classic.selftraining import SelfTrainingRegressor
from vm.learn.classic.separation import EntropyLogisticClassifier, SemiSupervisedSVM

__all__ = [
    "CLASSIFIERS",
    "REGRESSORS",
    "ClusterThenLabelRegressor",
    "CoregRegressor",
    "Diagnosis",
    "EntropyLogisticClassifier",
    "GaussianMixtureRegressor",
    "HarmonicRegressor",
    "LaplacianRegressor",
    "MultiViewRegressor",
    "PropagatingNeighbourRegressor",
    "RbfBasis",
    "RelevanceEmbedding",
    "SelfTrainingRegressor",
    "SemiSupervisedSVM",
    "diagnose",
]
