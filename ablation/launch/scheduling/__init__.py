"""Handing work out, trying it again, and sharing a folder with other launches."""
