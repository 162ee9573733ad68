"""The results folder, format 1: manifests, CSVs and agents."""
