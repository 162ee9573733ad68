"""Runs as the rest of the package sees them: their digests and scores."""
