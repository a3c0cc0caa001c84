"""Daemon threads, and the ways to wait for them from plain and from async code."""
