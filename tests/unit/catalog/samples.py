def tool(name, url=None, **fields):
    target = {"target": {"type": "http", "url": url}} if url else {}
    return {"name": name, "input_schema": {"type": "object"}, **target, **fields}


def taking(**properties):
    return tool("t", input_schema={"type": "object", "properties": properties})


def api(server="https://shop.example", title="Shop API", **methods):
    paths = {}
    for name, method in methods.items():
        operation = {"operationId": name, "tags": [name[0]], "responses": {}}
        said = {"summary": "Read it."} if method == "get" else {}
        paths[f"/{name}"] = {method: operation | said}
    info = {"title": title, "version": "1"}
    return {"openapi": "3.0.3", "info": info, "servers": [{"url": server}], "paths": paths}


def by_name(page):
    return {each["name"]: each for each in page["tools"]}
