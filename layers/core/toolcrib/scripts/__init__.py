"""The sandbox in which Claude's scripts run."""
