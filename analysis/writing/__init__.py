"""Writing a report or a packed copy: whole or not at all, and over nothing but ablate's own files."""

from analysis.writing.drafts import checksum, replacing
from analysis.writing.reports import WRITTEN, publishing

__all__ = ["WRITTEN", "checksum", "publishing", "replacing"]
