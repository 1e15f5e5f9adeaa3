"""The tools: their form, the checks on the way in, and their storage."""
