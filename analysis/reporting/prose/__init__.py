"""Sentences: the answers, the captions, the audit and the methods."""
