"""A development server on loopback, for the tests and the benchmark."""

import asyncio
import os
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.service import RPCError

SETTINGS = {
    "frontend.enableServerVersionCheck": "false",
    # By default the server looks for new tasks 20 times a second, and rounds timers up to a second.
    "history.transferProcessorMaxPollRPS": "10000",
    "history.timerProcessorMaxPollRPS": "10000",
    "history.timerProcessorMaxTimeShift": '"10ms"',
}


def unused_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


@contextmanager
def dev_server():
    address = unused_address()
    host, port = address.split(":")
    command = ["temporal", "server", "start-dev", "--headless", "--ip", host, "--port", port, "--log-level", "never"]
    for name, value in SETTINGS.items():
        command += ["--dynamic-config-value", f"{name}={value}"]
    environment = os.environ | {"TEMPORAL_VERSION_CHECK_DISABLED": "1"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        try:
            asyncio.run(_ready(address, process))
            yield address
        finally:
            process.kill()


async def _ready(address, process):
    deadline = time.monotonic() + 60
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(RuntimeError, RPCError):
            client = await Client.connect(address)
            await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace="default"))
            return
        await asyncio.sleep(0.05)
    raise RuntimeError("the Temporal server did not start")
