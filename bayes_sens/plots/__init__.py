"""Plots of results. Each takes and returns matplotlib axes, and `data` gives the table behind one."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
