"""One cohort's training: runs with the same shapes and schedule, along a leading run axis."""
