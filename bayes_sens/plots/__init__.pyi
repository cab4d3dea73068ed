from .canvas import data
from .curves import curve, eps_contour
from .draws import shares, tau
from .plane import boundary
from .scans import by_dimension, ranking
from .subgroups import balance, forest, selections, tree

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
