from ._boundary import boundary
from ._canvas import data
from ._curves import curve, eps_contour
from ._draws import shares, tau
from ._scans import by_dimension, ranking

__all__ = ["boundary", "by_dimension", "curve", "data", "eps_contour", "ranking", "shares", "tau"]
