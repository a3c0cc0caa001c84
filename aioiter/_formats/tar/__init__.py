"""Tar archives whose members are grouped into samples, as in WebDataset."""
