"""The sequential rule applied to results: which runs each look rests on, and where each arm stands."""
