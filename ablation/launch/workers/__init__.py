"""The processes that train, here or on a cluster, and the job that each runs."""
