"""Formats read in one pass, from anything that gives bytes."""
