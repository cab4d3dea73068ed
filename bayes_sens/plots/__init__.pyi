from ._boundary import boundary
from ._canvas import data
from ._curves import curve, eps_contour
from ._draws import shares, tau
from ._scans import by_dimension, ranking
from ._subgroups import balance, forest, selections, tree

__all__ = [
    "balance",
    "boundary",
    "by_dimension",
    "curve",
    "data",
    "eps_contour",
    "forest",
    "ranking",
    "selections",
    "shares",
    "tau",
    "tree",
]
