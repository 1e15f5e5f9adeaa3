"""Turns an OpenAPI 3 or Swagger 2 document into tools."""

from toolcrib.formats.openapi.convert import convert
from toolcrib.formats.openapi.document import credentials_option

__all__ = ["convert", "credentials_option"]
