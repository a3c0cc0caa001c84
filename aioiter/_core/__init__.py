"""The values that every layer shares: errors, batches and rows."""
