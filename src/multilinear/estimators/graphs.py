"""The graph embeddings: MLDA, and tensor LPP, NPE and MFA."""

from multilinear.engine.ranks import RankRequest
from multilinear.estimators.base import Modewise, of_model
from multilinear.io.dataset import Device, Memory
from multilinear.subspaces.embedding import EmbeddingModel
from multilinear.subspaces.lda import Shrinkage


class _Embedding(Modewise[EmbeddingModel]):
    n_iter_: int = of_model("iterations", "The number of sweeps.")


class MLDA(_Embedding):
    """Multilinear discriminant analysis: one discriminant basis per mode, each found in turn.

    It has far fewer parameters than `LDA`, and can give more features than there are classes.
    On flat samples it is `LDA`.

    Parameters
    ----------
    ranks : sequence of int or None, or int, optional
        One per mode; None leaves that mode alone. By default each mode keeps the directions that
        hold 70% of its eigenvalues.
    shrinkage : "auto" or float from 0 to 1, default "auto"
        How far the scatter within classes, or between neighbours, is moved toward a diagonal one.
    tol : float, default 0.001
        Stop when a sweep changes the sum of the eigenvalues by less than this share.
    max_iter : int, default 5
        The most sweeps. Unlike CSA's, these need not converge.
    memory : int or str, optional
        The working-memory budget, such as "500MB". By default an image collection's, or 1 GB.
    device : str, optional
        A PyTorch device, such as "cuda", to stream the samples to.

    References
    ----------
    S. Yan, D. Xu, Q. Yang, L. Zhang, X. Tang and H.-J. Zhang, "Multilinear discriminant analysis
    for face recognition", IEEE Trans. Image Process., 2007.

    Examples
    --------
    >>> faces = ml.make_faces(people=4)
    >>> ml.MLDA((4, 3)).fit_transform(faces.images, faces.person).shape
    (36, 12)
    """

    method_name = "mlda"

    def __init__(
        self,
        ranks: RankRequest | None = None,
        *,
        shrinkage: Shrinkage = "auto",
        tol: float = 1e-3,
        max_iter: int = 5,
        memory: Memory = None,
        device: Device = None,
    ) -> None:
        self.ranks = ranks
        self.shrinkage = shrinkage
        self.tol = tol
        self.max_iter = max_iter
        self.memory = memory
        self.device = device


class _OfNeighbours(_Embedding):
    def __init__(
        self,
        ranks: RankRequest | None = None,
        *,
        n_neighbors: int = 5,
        supervised: bool | None = None,
        shrinkage: Shrinkage = "auto",
        tol: float = 1e-3,
        max_iter: int = 5,
        memory: Memory = None,
        device: Device = None,
    ) -> None:
        self.ranks = ranks
        self.n_neighbors = n_neighbors
        self.supervised = supervised
        self.shrinkage = shrinkage
        self.tol = tol
        self.max_iter = max_iter
        self.memory = memory
        self.device = device


class TensorLPP(_OfNeighbours):
    """Locality preserving projections, or tensor subspace analysis: neighbours stay close.

    Without labels, the first features follow what changes smoothly from sample to sample, such as
    a pose. On flat samples it is Laplacianfaces.

    Parameters
    ----------
    ranks, shrinkage, tol, max_iter, memory, device
        As for `MLDA`.
    n_neighbors : int, default 5
        How many of the nearest samples each one is joined to; all, where there are fewer.
    supervised : bool, optional
        Whether neighbours are taken within each class. By default they are if `y` is given. True
        also uses a collection's own labels, and False ignores `y`.

    References
    ----------
    X. He, D. Cai and P. Niyogi, "Tensor subspace analysis", NIPS, 2005.

    Examples
    --------
    >>> faces = ml.make_faces(people=1, poses=40, lights=1)
    >>> ml.TensorLPP((2, 2)).fit_transform(faces.images).shape
    (40, 4)
    """

    method_name = "lpp"


class TensorNPE(_OfNeighbours):
    """Neighbourhood preserving embedding: each sample stays the same mix of its neighbours.

    Parameters
    ----------
    ranks, n_neighbors, supervised, shrinkage, tol, max_iter, memory, device
        As for `TensorLPP`.

    References
    ----------
    G. Dai and D.-Y. Yeung, "Tensor embedding methods", AAAI, 2006.

    Examples
    --------
    >>> faces = ml.make_faces(people=4)
    >>> ml.TensorNPE((4, 3)).fit_transform(faces.images, faces.person).shape
    (36, 12)
    """

    method_name = "npe"


class TensorMFA(_Embedding):
    """Marginal Fisher analysis: neighbours in a class stay close, and those across classes part.

    Unlike `MLDA`, it does not take each class for one cloud about its mean.

    Parameters
    ----------
    ranks, shrinkage, tol, max_iter, memory, device
        As for `MLDA`.
    n_neighbors : int, default 5
        How many of the nearest samples in its own class each one is drawn toward.
    n_penalty_neighbors : int, default 10
        How many of the nearest samples in other classes each one is kept from.

    References
    ----------
    S. Yan, D. Xu, B. Zhang, H.-J. Zhang, Q. Yang and S. Lin, "Graph embedding and extensions: A
    general framework for dimensionality reduction", IEEE Trans. Pattern Anal. Mach. Intell., 2007.

    Examples
    --------
    >>> faces = ml.make_faces(people=4)
    >>> ml.TensorMFA((4, 3)).fit_transform(faces.images, faces.person).shape
    (36, 12)
    """

    method_name = "mfa"

    def __init__(
        self,
        ranks: RankRequest | None = None,
        *,
        n_neighbors: int = 5,
        n_penalty_neighbors: int = 10,
        shrinkage: Shrinkage = "auto",
        tol: float = 1e-3,
        max_iter: int = 5,
        memory: Memory = None,
        device: Device = None,
    ) -> None:
        self.ranks = ranks
        self.n_neighbors = n_neighbors
        self.n_penalty_neighbors = n_penalty_neighbors
        self.shrinkage = shrinkage
        self.tol = tol
        self.max_iter = max_iter
        self.memory = memory
        self.device = device
