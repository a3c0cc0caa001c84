"""Order, reader and prefetch window, put together."""
