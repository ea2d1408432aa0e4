"""What the agent costs. docs/scale.md has the commands and the figures."""
