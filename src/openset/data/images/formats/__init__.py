"""From a file's bytes to a picture. Pillow reads most formats; these files mend the others."""
