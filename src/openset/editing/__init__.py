"""`edit`: renames, merges and removes classes, and forgets examples."""
