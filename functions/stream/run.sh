#!/bin/sh
# Lambda Web Adapter runs this in place of Python's own runtime, which would add the layer's path.
PYTHONPATH="${PYTHONPATH:+$PYTHONPATH:}/opt/python" exec python3 -m toolcrib.lambdas.streaming
