"""The modality of feature tables."""
