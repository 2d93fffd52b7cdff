"""Predicts for the objects in pictures and for the frames of videos."""
