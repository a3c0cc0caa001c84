"""A format on a source of bytes."""
