"""The values that every layer shares. Start with columns.py."""
