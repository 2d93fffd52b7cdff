"""Quarter turns of the training pictures, as extra classes."""
