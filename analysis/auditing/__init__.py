"""What is wrong with an experiment, and what to do about it."""
