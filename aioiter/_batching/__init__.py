"""The engine: one pipeline from a feed of rows to batches. Start with batcher.py."""
