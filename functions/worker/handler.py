"""Jobs, queued tasks, the sweep and the first admin key."""

from toolcrib.bootstrap import AwsApp
from toolcrib.lambdas.telemetry import observed
from toolcrib.lambdas.worker import Worker

handle = observed(Worker(AwsApp()).handle)
