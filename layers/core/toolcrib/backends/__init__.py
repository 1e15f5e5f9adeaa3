"""The two implementations of the ports."""
