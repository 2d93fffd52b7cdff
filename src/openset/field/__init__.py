"""`calibrate`: a model meets the place where it is used."""
