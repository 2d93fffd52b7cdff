"""Making a new version of a model from an old one, without training its network."""
