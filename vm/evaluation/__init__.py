"""Hide measurements, estimate them by every method, and score the answers."""

from vm.evaluation.study import ABLATION, Evaluation, evaluate

__all__ = ["ABLATION", "Evaluation", "evaluate"]
