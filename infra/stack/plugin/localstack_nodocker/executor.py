"""Runs each Lambda environment as an awslambdaric process behind a loopback Runtime API."""

import json
import os
import queue
import subprocess
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from localstack.services.lambda_.invocation.lambda_models import InvocationResult
from localstack.services.lambda_.invocation.runtime_executor import RuntimeExecutor

HOST = "127.0.0.1"
INIT_SECONDS = 10


class RuntimeApi(BaseHTTPRequestHandler):
    """GET hands the function its next event. POST takes a response or an error."""

    def do_GET(self):
        self.server.ready.set()
        if event := self.server.events.get():
            self.answer(200, *event)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.results.put((body, self.path.endswith("/error")))
        self.answer(202, b"", {})

    def answer(self, status, body, headers):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


def failure(kind, message):
    return json.dumps({"errorType": kind, "errorMessage": message}).encode(), True


class Sandbox:
    """One function process and the Runtime API that it polls."""

    def __init__(self, env, log):
        self.api = api = ThreadingHTTPServer((HOST, 0), RuntimeApi)
        api.events, api.results, api.ready = queue.Queue(), queue.Queue(), threading.Event()
        threading.Thread(target=api.serve_forever, daemon=True).start()
        self.process = subprocess.Popen(
            [os.environ["LAMBDA_PYTHON"], "-u", "-B", "-m", "awslambdaric", env["_HANDLER"]],
            env={**env, "AWS_LAMBDA_RUNTIME_API": f"{HOST}:{api.server_port}"},
            cwd=env["LAMBDA_TASK_ROOT"],
            stdout=log,
            stderr=log,
        )
        threading.Thread(target=self.watch, daemon=True).start()

    def watch(self):
        status = self.process.wait()
        self.api.results.put(failure("Runtime.ExitError", f"Runtime exited with status {status}"))
        self.api.events.put(None)
        self.api.ready.set()
        self.api.shutdown()
        self.api.server_close()

    def call(self, payload, timeout):
        self.api.ready.wait(INIT_SECONDS)
        headers = {
            "Content-Type": "application/json",
            "Lambda-Runtime-Aws-Request-Id": payload["invoke-id"],
            "Lambda-Runtime-Invoked-Function-Arn": payload["invoked-function-arn"],
            "Lambda-Runtime-Trace-Id": payload["trace-id"],
            "Lambda-Runtime-Deadline-Ms": int((time.time() + timeout) * 1000),
        }
        self.api.events.put(((payload["payload"] or "{}").encode(), headers))
        try:
            return self.api.results.get(timeout=timeout)
        except queue.Empty:
            self.kill()
            return failure("Sandbox.Timedout", f"Task timed out after {timeout:.2f} seconds")

    def kill(self):
        self.process.kill()
        self.process.wait()


class SubprocessExecutor(RuntimeExecutor):
    sandbox = log = None

    def start(self, env_vars):
        function = self.function_version.config
        if not (function.runtime or "").startswith("python"):
            raise NotImplementedError(f"Only Python zip functions run here: {function.runtime}")
        paths = []
        for layer in reversed(function.layers or []):  # A later layer overrides an earlier one.
            layer.code.prepare_for_execution()
            root = layer.code.get_unzipped_code_location() / "python"
            paths += [root / "lib" / function.runtime / "site-packages", root]
        self.env = {name: str(value) for name, value in env_vars.items()} | {
            "PATH": os.defpath,
            "LANG": "C.UTF-8",
            "AWS_EC2_METADATA_DISABLED": "true",
            "LAMBDA_TASK_ROOT": str(function.code.get_unzipped_code_location()),
            "PYTHONPATH": os.pathsep.join(map(str, paths)),
        }
        self.log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.sandbox = Sandbox(self.env, self.log)

    def invoke(self, payload):
        if self.sandbox.process.poll() is not None:
            self.sandbox = Sandbox(self.env, self.log)
        body, failed = self.sandbox.call(payload, self.function_version.config.timeout)
        request_id = payload["invoke-id"]
        logs = f"START RequestId: {request_id}\n{self.get_logs()}END RequestId: {request_id}\n"
        self.log.seek(0)  # The function shares this offset.
        self.log.truncate()
        return InvocationResult(request_id, body, is_error=failed, logs=logs)

    def stop(self):
        if self.sandbox:
            self.sandbox.kill()

    def get_logs(self):
        if not self.log:
            return ""
        self.log.seek(0)
        return self.log.read().decode(errors="replace")

    def get_address(self):
        return HOST

    def get_endpoint_from_executor(self):
        return HOST

    def get_runtime_endpoint(self):
        return ""  # Only LocalStack's own container init calls this address.

    @classmethod
    def prepare_version(cls, function_version):
        function_version.config.code.prepare_for_execution()

    @classmethod
    def cleanup_version(cls, function_version):
        pass
