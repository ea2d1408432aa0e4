"""What the agent costs. docs/performance.md has the commands and the figures."""
