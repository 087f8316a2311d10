"""A model's scores on test data, their diagnosis, and the report."""
