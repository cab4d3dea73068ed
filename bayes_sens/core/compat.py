"""What differs between PyMC 5 with ArviZ 0.23, and PyMC 6 with ArviZ 1."""

import warnings
from collections.abc import Mapping
from typing import Any


def arviz() -> Any:
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # 0.23 announces 1.0 once a day
        import arviz
    return arviz


def load_pymc() -> None:
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # PyMC 5 imports ArviZ
        import pymc  # noqa: F401


def find_blas() -> None:
    """Have PyTensor 2 look for BLAS quietly. It warns if there is none, though our small models need none."""
    import pytensor

    if pytensor.__version__.startswith("2."):
        with warnings.catch_warnings(action="ignore", category=UserWarning):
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
        idata = az.InferenceData(attrs=dict(attrs))
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # about groups of our own naming
            idata.add_groups(dict(groups))
        return idata
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=dict(attrs)), **groups})
