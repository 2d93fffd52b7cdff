"""Before any training: the settings, the data, its splits and an unfitted model. No Lightning."""
