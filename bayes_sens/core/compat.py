"""Living with PyMC and ArviZ: their warning filters, and what differs between PyMC 5 and 6."""

import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

ARVIZ_NOTICE = r"\s*ArviZ is undergoing"  # 0.23 announces 1.0 once a day

_lock, _saved = threading.Lock(), ExitStack()
_inside = 0


@contextmanager
def filters_kept(ignore: str = "") -> Iterator[None]:
    """Undo any change to the warning filters, and meanwhile `ignore` the messages that start with a pattern.

    Libraries add filters as they are imported, and their `catch_warnings` leave some behind when threads
    overlap. So the first thread to enter saves the filters, and the last to leave restores them.
    """
    global _inside
    with _lock:
        if not _inside:
            _saved.enter_context(warnings.catch_warnings())
        _inside += 1
    try:
        if ignore:
            warnings.filterwarnings("ignore", ignore)
        yield
    finally:
        with _lock:
            _inside -= 1
            if not _inside:
                _saved.close()


@filters_kept(ARVIZ_NOTICE)
def arviz() -> Any:
    import arviz

    return arviz


@filters_kept(ARVIZ_NOTICE)
def load_pymc() -> None:
    """Import PyMC quietly. Call this before importing a module that needs it."""
    import pymc  # noqa: F401


@filters_kept("PyTensor could not link to a BLAS")
def find_blas() -> None:
    """Have PyTensor 2 look for BLAS quietly. It warns if there is none, though our small models need none."""
    import pytensor

    if pytensor.__version__.startswith("2."):
        _ = pytensor.config.blas__ldflags


def group(idata: Any, name: str) -> Any:
    """Return a group of an InferenceData or a DataTree as a Dataset, which is empty if there is none."""
    import xarray as xr

    found = getattr(idata, name, xr.Dataset())
    return found.to_dataset() if isinstance(found, xr.DataTree) else found


def inference_data(groups: Mapping[str, Any], attrs: Mapping[str, Any]) -> Any:
    """Gather xarray Datasets into an InferenceData for ArviZ 0, or a DataTree for ArviZ 1."""
    import xarray as xr

    az = arviz()
    if az.__version__.startswith("0."):
        return az.InferenceData(attrs=dict(attrs), **groups)
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=dict(attrs)), **groups})
