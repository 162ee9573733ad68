"""Operators that do in one pass what torch does in many: C on a CPU, and Triton on a GPU. torch is the reference."""
