"""Logs in a format of their own, in which a folder or a file is one run."""
