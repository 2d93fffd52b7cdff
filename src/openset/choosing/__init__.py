"""Chooses a backbone by leave-classes-out validation on the training examples."""
