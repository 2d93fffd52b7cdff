"""`calibrate`: adapts a model to the place where it is used."""
