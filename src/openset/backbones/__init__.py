"""From an input to its embedding: the networks, and running one over many samples."""
