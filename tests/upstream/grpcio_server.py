"""A gRPC server that is not tonic. It takes its port, and SERVING or NOT_SERVING."""

import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import grpc

PORT, HEALTH = sys.argv[1:]


def parse(message: bytes) -> float:
    """A request is a number of seconds, as text."""
    return float(message)


def unary(seconds: float, _context: grpc.ServicerContext) -> bytes:
    time.sleep(seconds)
    return b"ok"


def stream(seconds: float, _context: grpc.ServicerContext) -> Iterator[bytes]:
    time.sleep(seconds)
    yield from [b"one", b"two"]


def check(request: bytes, context: grpc.ServicerContext) -> bytes:
    if request[2:] not in (b"", b"shop.Items"):
        context.abort(grpc.StatusCode.NOT_FOUND, "unknown service")
    return bytes([8, 1 if HEALTH == "SERVING" else 2])


server = grpc.server(ThreadPoolExecutor(32))
methods = {
    "Get": grpc.unary_unary_rpc_method_handler(unary, parse),
    "Watch": grpc.unary_stream_rpc_method_handler(stream, parse),
}
health = {"Check": grpc.unary_unary_rpc_method_handler(check)}
server.add_generic_rpc_handlers([
    grpc.method_handlers_generic_handler("shop.Items", methods),
    grpc.method_handlers_generic_handler("grpc.health.v1.Health", health),
])
server.add_insecure_port(f"127.0.0.1:{PORT}")
server.start()
server.wait_for_termination()
