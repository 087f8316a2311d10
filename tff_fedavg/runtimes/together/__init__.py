"""Faster ways to a plain mean of many clients' updates. Each equals ClientUpdate on each."""
