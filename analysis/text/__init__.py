"""Numbers and users' names as text."""
