"""ALE games."""
