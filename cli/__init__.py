"""The `cube` command."""
