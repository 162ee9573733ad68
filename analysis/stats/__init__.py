"""Intervals, tests and verdicts. The run is the unit of every one."""
