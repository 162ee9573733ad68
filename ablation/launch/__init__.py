"""From run specs to cohorts to workers."""
