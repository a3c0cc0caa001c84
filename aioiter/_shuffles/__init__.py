"""The orders that users choose with `shuffle=`. Saved states depend on each of them."""
