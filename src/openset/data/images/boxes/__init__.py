"""Detection data: the formats that give boxes, and cutting a box out of its picture."""
