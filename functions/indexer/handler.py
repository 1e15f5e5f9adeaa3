"""Keeps the vectors, the snapshots and OpenSearch level with the catalog."""

from toolcrib.backends.aws.app import AwsApp
from toolcrib.backends.aws.indexing import index
from toolcrib.backends.aws.telemetry import observed

app = AwsApp()
handle = observed(lambda event, context: index(app, context))
