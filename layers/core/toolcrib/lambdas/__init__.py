"""The ways in on AWS: how each function puts toolcrib together and takes its events."""
