"""One program for each simulator. Each runs in its own environment, given a workload's folder."""
