"""Jobs, queued tasks, the sweep and the first admin key."""

from toolcrib.backends.aws.app import AwsApp
from toolcrib.backends.aws.telemetry import observed
from toolcrib.backends.aws.worker import Worker

handle = observed(Worker(AwsApp()).handle)
