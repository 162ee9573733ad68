"""The cores, memory and devices that there are, and what a run takes of them."""
