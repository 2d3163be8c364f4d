"""Background training of the served model from the decision log."""
