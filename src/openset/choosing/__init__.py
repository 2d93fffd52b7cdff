"""Which backbone suits the data, judged on training examples alone."""
