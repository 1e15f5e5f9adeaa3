"""The least that a Python service can do with a stream: `python -m` this with a port and a URL."""

import sys

import httpx2
import uvicorn
from starlette.applications import Starlette
from starlette.responses import StreamingResponse
from starlette.routing import Route

port, upstream = sys.argv[1:]
http = httpx2.AsyncClient(base_url=upstream, limits=httpx2.Limits(), timeout=None)


async def forward(request):
    body = await request.body()
    sent = http.build_request("POST", request.url.path, headers=request.headers.raw, content=body)
    reply = await http.send(sent, stream=True)
    return StreamingResponse(reply.aiter_raw(), reply.status_code)


app = Starlette(routes=[Route("/{path:path}", forward, methods=["POST"])])
uvicorn.run(app, port=int(port), log_level="critical", timeout_graceful_shutdown=1)
