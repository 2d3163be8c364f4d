"""The policies against which the SPARKLE paper compares itself, with LinUCB and uniform choice."""

from kernelbandits.baselines.kernel_ridge import KernelRidgeBandit
from kernelbandits.baselines.knn_ucb import KnnUcb
from kernelbandits.baselines.lasso_bandit import LassoBandit
from kernelbandits.baselines.lin_ucb import LinUcb
from kernelbandits.baselines.uniform import Uniform

__all__ = ["KernelRidgeBandit", "KnnUcb", "LassoBandit", "LinUcb", "Uniform"]
