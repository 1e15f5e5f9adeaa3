"""Stands in for the worker, and overstates the time left so that Lambda has to kill it."""

from toolcrib.bootstrap import AwsApp
from toolcrib.lambdas.worker import Worker

worker = Worker(AwsApp())


def handle(event, context):
    context.get_remaining_time_in_millis = lambda: 900_000
    return worker.handle(event, context)
