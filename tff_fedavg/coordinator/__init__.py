"""The server for real devices. It runs the compiled round's own server pieces."""
