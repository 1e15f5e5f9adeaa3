"""Telling the outside that a run has ended or waits."""
