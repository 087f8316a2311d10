"""The loop around the round: sampling, evaluation, checkpoints and metrics."""
