"""The loop around the round."""
