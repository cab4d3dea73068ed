from .canvas import data
from .curves import curve, eps_contour
from .draws import shares, tau
from .plane import boundary
from .r2 import r2_contour
from .scans import by_dimension, ranking
from .subgroups import balance, forest, selections, tree
from .verdict import overlap, sources, strength

__all__ = [
    "balance",
    "boundary",
    "by_dimension",
    "curve",
    "data",
    "eps_contour",
    "forest",
    "overlap",
    "r2_contour",
    "ranking",
    "selections",
    "shares",
    "sources",
    "strength",
    "tau",
    "tree",
]
