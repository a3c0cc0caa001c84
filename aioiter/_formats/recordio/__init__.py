"""MXNet's RecordIO. format.py puts the parts together."""
