"""The classifier, its record of examples, and its file."""
