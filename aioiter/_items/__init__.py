"""The edge of the engine: from users' items to columns, and from columns to samples and batches."""
