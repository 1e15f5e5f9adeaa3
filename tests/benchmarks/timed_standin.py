"""A stand-in for Claude whose own time can be taken off a measurement."""

import time

import numpy as np

from tests.standin import Standin


def clocks():
    """Return the wall time and the CPU time, in seconds."""
    return np.array([time.perf_counter(), time.process_time()])


class TimedStandin(Standin):
    """Adds up its own time on both clocks. That time grows with a thread and is not toolcrib's."""

    spent_s = np.zeros(2)

    def _answer(self, *request):
        start = clocks()
        answer = super()._answer(*request)
        self.spent_s = self.spent_s + (clocks() - start)
        return answer
