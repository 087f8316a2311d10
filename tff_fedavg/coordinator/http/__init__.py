"""The coordinator's routes, and who may reach them."""
