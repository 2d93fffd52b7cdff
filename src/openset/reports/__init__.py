"""Pages and charts, drawn from plain values."""
