"""Turns an OpenAPI 3 or Swagger 2 document into tools."""

from toolcrib.sources.formats.openapi.convert import convert
from toolcrib.sources.formats.openapi.security import credentials_option

__all__ = ["convert", "credentials_option"]
