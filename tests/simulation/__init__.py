"""A seeded fault simulation of runs. One seed gives one schedule, the same every time.

The driver, journal, outbox, catalog and Claude's SDK are the real ones. Time, storage, the queue,
search and the tools are simulated, and the stand-in judges every request to Claude.

    python -m tests.simulation               10,000 schedules
    python -m tests.simulation --show 123    what happens in one of them
"""
