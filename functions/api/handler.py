"""The HTTP API, the MCP endpoint, Slack's routes and the console."""

from toolcrib.api.app import create_api
from toolcrib.backends.aws.app import AwsApp
from toolcrib.backends.aws.gateway import gateway
from toolcrib.backends.aws.telemetry import observed

handle = observed(gateway(create_api(AwsApp())))
