"""What the agent costs. benchmarks/README.md has the commands and the figures."""
