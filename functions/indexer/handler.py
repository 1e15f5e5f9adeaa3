"""Keeps the vectors, the snapshots and OpenSearch level with the catalog."""

from toolcrib.bootstrap import AwsApp
from toolcrib.lambdas.indexing import index
from toolcrib.lambdas.telemetry import observed

app = AwsApp()
handle = observed(lambda event, context: index(app, context))
