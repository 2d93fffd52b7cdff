"""Classes that have a description and no images."""
