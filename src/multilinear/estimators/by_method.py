"""The estimator for each method name in a model file."""

from typing import Any

from multilinear.estimators.base import Transformer
from multilinear.estimators.csa import CSA, MPCA
from multilinear.estimators.discriminant import LDA, MLDA
from multilinear.estimators.pca import PCA
from multilinear.estimators.selection import SelectComponents

_ALL: list[type[Transformer[Any]]] = [CSA, MPCA, PCA, LDA, MLDA, SelectComponents]
ESTIMATORS = {estimator.method_name: estimator for estimator in _ALL}
