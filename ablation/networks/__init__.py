"""Policies and critics for a whole cohort: every tensor has a leading run axis."""
