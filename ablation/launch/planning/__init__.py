"""What a launch has to train, in which cohorts, and at what cost."""
