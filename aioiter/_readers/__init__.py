"""Readers, the sources behind them, and their views."""
