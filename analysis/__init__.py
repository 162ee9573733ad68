"""From a results folder to scores, comparisons, figures and a page."""

from analysis.api import comparisons, load, report, summary
from analysis.errors import InputError

__all__ = ["InputError", "comparisons", "load", "report", "summary"]
