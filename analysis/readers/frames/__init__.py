"""Results as a frame of episodes, and back."""
