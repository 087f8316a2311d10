"""A fleet at its worst, for a whole run."""

import contextlib
import http.client
import random
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from serving import Processes, assert_all_finish
from support import csv_rows, stored, train, wait_for

import tff_fedavg as fedavg
from tflite_client.client import DeviceClient
from tflite_client.connection import Connection, NoAnswerError

DEVICES, EXAMPLES, ROUNDS = 20, 512, 30
HUGE, BROKEN, SLOW = 3, 11, (0, 7, 14)


class KilledError(BaseException):
    pass


class Unreliable(Connection):
    """Device i states a loss of 4**i, so a round's loss spells out how often each counted."""

    def __init__(self, url, index):
        super().__init__(url, patience=45)
        self.index, self.random = index, random.Random(index)

    def request(self, method, path, body=None, headers=None, **more):
        if "X-Loss" in headers:
            headers = {**headers, "X-Loss": str(4**self.index)}
            values = np.frombuffer(body, "<f4")
            if self.index == HUGE:
                body = (1000 * values).tobytes()
            elif self.index == BROKEN and self.random.random() < 0.5:
                body = (np.float32("nan") * values).tobytes()
            elif self.index == BROKEN:
                body, headers = (0 * values).tobytes(), {**headers, "X-Examples": "100000"}
            time.sleep(0.6 * (self.index in SLOW))
        if self.random.random() < 0.02:
            raise KilledError
        return super().request(method, path, body, headers, **more)

    def _once(self, method, url, body, headers, limit):
        luck = self.random.random()
        if luck < 0.1 and "X-Loss" in headers:  # The upload is cut half-way.
            link = http.client.HTTPConnection(url.split("/")[2], timeout=5)
            link.request(
                method, "/v1/report", body[:400_000], {**headers, "Content-Length": len(body)}
            )
            link.close()
            raise ConnectionResetError
        answer = super()._once(method, url, body, headers, limit)
        if luck > 0.9:  # The answer is lost.
            raise ConnectionResetError
        return answer


@pytest.mark.long
def test_a_troubled_fleet_ends_within_a_point_of_a_clean_run(mnist, tmp_path):
    (x, y), count = mnist, DEVICES * EXAMPLES
    test = {"x_test": x[-10_000:], "y_test": y[-10_000:]}
    data = fedavg.from_arrays(x[:count], y[:count], np.arange(count) % DEVICES, **test)
    np.savez(tmp_path / "test.npz", **test)
    flags = [f"--dataset={tmp_path}/test.npz", f"--rounds={ROUNDS}", "--eval_every=10"]
    flags += ["--round_seconds=10", "--stay_seconds=4"]

    def device(index):
        connection = Unreliable(url, index)
        while True:
            try:
                return DeviceClient(
                    connection, f"d{index}", data.train.examples(index), tmp_path
                ).run()
            except KilledError:
                continue

    def rows():
        return csv_rows("run/metrics.csv")

    with ThreadPoolExecutor(DEVICES) as threads, Processes(tmp_path) as processes:
        server = processes.serve(*flags)
        url, logs = server.url, [server.output]
        running = [threads.submit(device, index) for index in range(DEVICES)]
        for number in (8, 19):
            wait_for(lambda: len(rows()) >= number)  # noqa: B023
            server.crash()
            server = processes.serve(*flags, port=server.port)
            logs.append(server.output)
        assert_all_finish(server)
    for one in running:
        with contextlib.suppress(
            NoAnswerError
        ):  # One that was backing off may have missed the end.
            one.result()
    assert [int(row["round"]) for row in rows()] == list(range(1, ROUNDS + 1))
    for row in rows():
        assert int(row["examples"]) == EXAMPLES * int(row["clients"])
        total = round(float(row["train_loss"]) * int(row["clients"]))
        times = [total // 4**index % 4 for index in range(DEVICES)]
        assert (max(times), sum(times), times[HUGE]) == (1, int(row["clients"]), 0)
    assert f"device 'd{HUGE}': its update is set aside" in "".join(log() for log in logs)
    clean = train(
        data, "2nn", tmp_path / "clean", rounds=ROUNDS, client_fraction=0.5, eval_every=ROUNDS
    )
    accuracy = stored("run/summary.json")["final_accuracy"]
    print(f"Troubled {accuracy:.2%}, clean {clean.final_accuracy:.2%}")
    assert accuracy > clean.final_accuracy - 0.01
