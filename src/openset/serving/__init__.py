"""`serve` and `review`: a model behind HTTP, and the page on which its rejects are named."""
