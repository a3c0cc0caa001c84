"""Paths on local disks and on mounts. Descriptors, hints and io_submit stay inside this package."""
