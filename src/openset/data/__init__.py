"""Turns DATA into samples. These modules serve both images and tables, and import no torch."""
