"""What follows the backbone: filter, head and calibration, and how they are fitted."""
