"""The `tff-fedavg` command: one absl binary for each subcommand."""
