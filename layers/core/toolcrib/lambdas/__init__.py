"""The ways in on AWS: how each function puts toolcrib together and takes its events."""

import gc

# At Python's default, a fifth of a cold start goes to searching for cycles among imported classes.
gc.set_threshold(50_000)
