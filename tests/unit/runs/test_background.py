import subprocess
import sys
import threading

from toolcrib.background import in_background


def test_no_work_waits_for_other_work():
    for _ in range(2):  # With new threads, and then with some that have been used.
        together = threading.Barrier(50, timeout=30)
        futures = [in_background(together.wait) for _ in range(50)]

        assert sorted(future.result() for future in futures) == list(range(50))


def test_a_forked_process_can_work_and_unfinished_work_holds_up_no_exit():
    program = """
import os, time
from toolcrib.background import in_background
in_background(int).result()
time.sleep(0.1)
if not os.fork():
    os._exit(in_background(lambda: 7).result(20))
assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
in_background(lambda: time.sleep(600))
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)
