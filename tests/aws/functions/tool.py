"""A team's own Lambda function, which is a tool in the tests."""


def handle(event, context):
    if event["sku"] == "broken":
        raise KeyError("no such shelf")
    return {"sku": event["sku"], "in_stock": 42}
