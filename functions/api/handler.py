"""The HTTP API, the MCP endpoint, Slack's routes and the console."""

from toolcrib.api.app import create_api
from toolcrib.bootstrap import AwsApp
from toolcrib.lambdas.gateway import gateway
from toolcrib.lambdas.telemetry import observed

handle = observed(gateway(create_api(AwsApp())))
