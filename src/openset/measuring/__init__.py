"""What a finished model does on labelled data: on new inputs, and on its held-out examples."""
