"""Figures fit for a paper. Each function takes scores and returns a matplotlib figure."""
