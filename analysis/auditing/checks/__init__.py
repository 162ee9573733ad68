"""One small function for each kind of finding. It yields what is wrong, with what to do about it."""
