"""Environments behind one interface: a cohort's copies step together, as tensors."""
