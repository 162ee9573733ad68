"""A results folder: where its runs lie, which of them are there, and whether they are whole."""
