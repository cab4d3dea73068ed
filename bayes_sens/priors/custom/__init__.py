"""Any PyMC prior, run on many draws at once. Importing this part loads PyMC."""

from bayes_sens.core.compat import load_pymc

load_pymc()
