"""The same arithmetic in forms that a CPU runs faster. They apply to any model's graph."""
