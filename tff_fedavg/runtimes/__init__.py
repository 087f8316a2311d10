"""Where a round runs. No runtime holds any of the algorithm."""
