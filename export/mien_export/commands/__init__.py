"""The commands that need no trainer."""
