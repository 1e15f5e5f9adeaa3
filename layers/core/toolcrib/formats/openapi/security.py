"""The credentials that a document asks for."""

from toolcrib.catalog.tool import Json
from toolcrib.formats.openapi.references import listed, mapping


def security_schemes(document: Json) -> Json:
    modern = mapping(document.get("components")).get("securitySchemes")
    return mapping(document.get("securityDefinitions")) or mapping(modern)


def credentials_option(document: Json) -> str | None:
    """Return the option of `toolcrib import` for the first scheme that the document requires."""
    items = mapping(document.get("paths")).values()
    owners = [document, *(spec for item in items for spec in mapping(item).values())]
    for owner in owners:
        choices = listed(mapping(owner).get("security"))
        # An empty choice makes the others optional.
        for name in mapping(choices[0]) if choices and all(choices) else ():
            match security_schemes(document).get(name):
                case {"type": "apiKey", "in": "header" | "query" as place, "name": str(key)}:
                    return f"--{place}-key {key[:100]}=SECRET_NAME"
                case {"type": "basic"} | {"scheme": "basic" | "Basic"}:
                    return "--basic USER=SECRET_NAME"
                case {"type": "http" | "oauth2" | "openIdConnect"}:
                    return "--bearer SECRET_NAME"
    return None
