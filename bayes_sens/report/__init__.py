"""A whole analysis in one call, with its methods paragraph and its HTML page."""

from bayes_sens.report.analysis import Analysis, analyze
from bayes_sens.report.methods import methods_paragraph

__all__ = ["Analysis", "analyze", "methods_paragraph"]
