"""Differential privacy: its mechanisms, their accounting, and the ledger."""
