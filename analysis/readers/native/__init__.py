"""Reading a results folder in format 1."""

from analysis.readers.native.folder import read_native
from analysis.readers.native.reported import mark_reported

__all__ = ["mark_reported", "read_native"]
