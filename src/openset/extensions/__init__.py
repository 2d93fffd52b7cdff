"""Methods that plug into the core through the tables in config/methods.py."""
