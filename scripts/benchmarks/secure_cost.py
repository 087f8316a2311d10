"""Secure aggregation's time and traffic for the 2NN, with its messages passed in memory."""

import json
import time

import numpy as np

from tff_fedavg.coordinator.sums.secagg import SecureSum
from tflite_client.wire.quantization import TRAILER
from tflite_client.wire.secagg import SecureClient

from .measuring import hardware
from .tables import print_table

SIZE = 2 * 199_210 + TRAILER


def measure(count: int, dropout: float) -> tuple:
    """The dropouts leave after sharing their keys, which is the costly moment."""
    server, values = SecureSum(0.5), np.ones(SIZE, np.uint32)
    started, client_seconds, traffic = time.perf_counter(), 0.0, 0
    clients = {str(name): SecureClient() for name in range(count)}
    for question, reply in (
        ("", "keys"),
        ("roster", "shares"),
        ("inbox", "masked"),
        ("survivors", "reveal"),
    ):
        if reply == "masked":
            clients = dict(list(clients.items())[round(count * dropout) :])
        spent = 0.0
        for name, client in clients.items():
            received = [server.get(question, name)] if question else []
            before = time.perf_counter()
            answer = getattr(client, reply)(*received, *[values] * (reply == "masked"))
            spent += time.perf_counter() - before
            if reply == "masked":
                server.add_masked(name, answer)
            else:
                server.put(reply, name, answer, count)
        traffic += len(json.dumps([received, None if reply == "masked" else answer]))
        client_seconds += spent / len(clients)
        started += spent
        if reply != "reveal":
            server.next_stage(2)
    assert (server.unmask() == len(clients)).all()
    times = (f"{seconds * 1e3:.0f}" for seconds in (client_seconds, time.perf_counter() - started))
    return count, f"{dropout:.0%}", *times, f"{traffic / 1e3:.1f}"


if __name__ == "__main__":
    print(f"{hardware()}\n")
    rows = [measure(count, dropout) for count in (10, 100) for dropout in (0, 0.3)]
    print_table(
        [("clients", "dropouts", "ms a client", "ms on the server", "extra KB a client"), *rows]
    )
