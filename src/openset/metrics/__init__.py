"""Open-set metrics and their intervals, on plain arrays. Imports no torch."""
