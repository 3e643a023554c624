"""The estimator for each method name in a model file."""

from typing import Any

from multilinear.estimators.base import Estimator
from multilinear.estimators.classifiers import SubspaceClassifier, TensorFaces
from multilinear.estimators.csa import CSA, MPCA
from multilinear.estimators.discriminant import LDA, MLDA
from multilinear.estimators.gabor import GaborTensor
from multilinear.estimators.pca import PCA
from multilinear.estimators.recognizer import Recognizer
from multilinear.estimators.selection import SelectComponents

_ALL: list[type[Estimator[Any]]] = [CSA, MPCA, PCA, LDA, MLDA, SelectComponents]

_ALL += [GaborTensor, Recognizer, TensorFaces, SubspaceClassifier]


ESTIMATORS = {estimator.method_name: estimator for estimator in _ALL}
