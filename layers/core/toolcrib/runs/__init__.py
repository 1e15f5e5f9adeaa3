"""Threads, runs and the loop that works a message to an answer."""
