"""From DATA to samples: what images and tables share. Nothing here imports torch."""
