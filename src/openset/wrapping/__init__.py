"""`wrap`: adds rejection to a trained classifier."""
