"""Turns an OpenAPI 3 or Swagger 2 document into tools."""

from toolcrib.formats.openapi.convert import convert
from toolcrib.formats.openapi.document import credentials_option, self_description

__all__ = ["convert", "credentials_option", "self_description"]
