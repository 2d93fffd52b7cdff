"""The open world: grouping what was rejected, and learning new classes."""
