"""Training a backbone on one class."""
