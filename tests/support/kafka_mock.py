"""Serves librdkafka's mock cluster. Prints its address, then makes the calls that come on standard input."""

import ctypes
import json
import sys
from pathlib import Path

import confluent_kafka


def serve():
    package = Path(confluent_kafka.__file__).parent
    library = ctypes.CDLL(str(next(package.glob("cimpl*.so"))))  # finds the librdkafka that it is linked to

    def call(name, *arguments, returns=ctypes.c_void_p):
        function = getattr(library, f"rd_kafka_{name}")
        function.restype = returns
        result = function(*map(_argument, arguments))
        return ctypes.c_void_p(result) if returns is ctypes.c_void_p else result

    settings = call("conf_new")
    call("conf_set", settings, "log_level", "0", None, 0)
    cluster = call("mock_cluster_new", call("new", 0, settings, None, 0), 1)
    call("mock_group_initial_rebalance_delay_ms", cluster, 0)
    print(call("mock_cluster_bootstraps", cluster, returns=ctypes.c_char_p).decode(), flush=True)
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        call(f"mock_{name}", cluster, *arguments)
        print("done", flush=True)


def _argument(value):
    if isinstance(value, list):
        return (ctypes.c_int * len(value))(*value)
    return value.encode() if isinstance(value, str) else value


if __name__ == "__main__":
    serve()
