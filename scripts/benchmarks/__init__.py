"""Speed and memory measurements. None runs in CI; docs/performance.md has the commands."""
