"""Any PyMC prior, run on many draws at once. Its modules import PyMC."""
