"""The tables of a paper, rounded and labelled."""
