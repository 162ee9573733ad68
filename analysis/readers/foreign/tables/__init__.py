"""Logs that are tables: their text, what their columns stand for, and the runs in their rows."""
