"""Training on Lightning, and the steps before and after it."""
