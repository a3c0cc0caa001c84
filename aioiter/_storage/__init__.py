"""Byte ranges from files that may be slow, flaky or compressed."""
