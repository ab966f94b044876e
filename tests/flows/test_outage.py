"""`vm serve` with a given Prefect server that goes away and comes back."""

import re
import signal
import socket
import threading
from contextlib import suppress
from dataclasses import replace

import httpx
import pytest

pytestmark = pytest.mark.xdist_group("prefect")

# `vm`, with less time between its polls and between its attempts to reconnect.
IMPATIENT = """
import vm.cli, vm.flows
vm.flows.quiet_console()
from vm.runtime import import_quickly
import_quickly("vm.flows.serving")
vm.flows.serving._POLL_S = vm.flows.runners._RECONNECT_S = 0.3
vm.cli.main()
"""


class Relay:
    """A port on loopback that passes connections on to another, or drops them while it is cut."""

    def __init__(self, target_port):
        self.target_port = target_port
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        self.is_cut = False
        self.connections = []
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self.is_cut = True
        for connection in self.connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                if self.is_cut:
                    client.close()
                    continue
                server = socket.create_connection(("127.0.0.1", self.target_port))
                self.connections += [client, server]
                for ends in ((client, server), (server, client)):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    @staticmethod
    def _copy(source, destination):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                destination.sendall(data)
            destination.shutdown(socket.SHUT_WR)


@pytest.fixture
def relay(served):
    relay = Relay(served.port)
    yield relay
    relay.cut()
    for opened in (relay.listener, *relay.connections):
        opened.close()


def test_the_api_and_the_schedules_outlast_an_outage_of_a_given_server(served, relay, step):
    client = replace(served, config=step("remote", '[schedule]\ncron = "0 0 1 1 *"'))
    client.start(
        *("--api", "--api-port", "0"),
        code=IMPATIENT,
        PREFECT_API_URL=f"http://127.0.0.1:{relay.port}/api",
        PREFECT_CLIENT_MAX_RETRIES="0",  # so that the runners give up in seconds, not minutes
    )
    try:
        client.wait_for("UTC: Completed")
        api = re.search(r"API: (\S+)", client.output)[1]
        relay.cut()
        for flow in ("vm-run", "vm-backfill"):
            client.wait_for(f"{flow}: waiting for the Prefect server")
        assert httpx.get(f"{api}/health").status_code == 200

        relay.is_cut = False
        client.wait_for("vm-backfill: the Prefect server answers again")
        client.until(lambda: client.output.count("UTC: Completed") == 2, "a run to make up for the outage")
        assert httpx.get(f"{api}/health").status_code == 200
    finally:
        code = client.signal(signal.SIGTERM)
    assert code == 0
    with pytest.raises(httpx.ConnectError):
        httpx.get(f"{api}/health")
