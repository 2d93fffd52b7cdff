"""The settings: their schema, and how files, flags and keywords merge into it."""
