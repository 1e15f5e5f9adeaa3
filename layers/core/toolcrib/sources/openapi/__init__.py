"""Turns an OpenAPI 3 or Swagger 2 document into tools."""

from toolcrib.sources.openapi.convert import convert, is_openapi
from toolcrib.sources.openapi.operations import Refused

__all__ = ["Refused", "convert", "is_openapi"]
