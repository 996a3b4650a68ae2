"""Training `compact` and `forest` on a sample of pixels held in memory."""
