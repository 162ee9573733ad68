"""The fused CPU kernel: C that does in one pass what torch does in many. torch's version of each is the reference."""
