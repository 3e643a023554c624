"""Every case, under its heading."""

from benchmarks import commands, csa, decompositions, files, methods, recognition, subspaces

GROUPS = {
    "CSA and MPCA": csa.CASES,
    "HOSVD and Tucker": decompositions.CASES,
    "CP": decompositions.CP_CASES,
    "PCA, SVD and discriminants": subspaces.CASES,
    "Applying a model, and the primitives": methods.CASES,
    "Recognition": recognition.CASES,
    "Files": files.CASES,
    "Whole commands": commands.CASES,
}
