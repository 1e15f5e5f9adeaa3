"""Turns an OpenAPI 3 or Swagger 2 document into tools."""

from toolcrib.sources.openapi.convert import convert

__all__ = ["convert"]
