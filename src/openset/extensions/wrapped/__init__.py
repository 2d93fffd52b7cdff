"""What a model keeps of a classifier that `wrap` was given."""
