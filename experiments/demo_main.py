"""Runs a coordinator and its clients on this machine, each with its own slice of the data."""

import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from absl import flags

import tff_fedavg as fedavg
from tflite_client.connection import is_loopback, read_token
from tflite_client.fields import same_layout

from . import config_flags, serve_main
from .binary import say

_MAX_CLIENTS = 100
_WEB_ROUNDS, _WEB_REST_SECONDS = 300, 2

USUAL_FLAGS = "num_clients clients_per_round rounds dataset model web port output_dir"


def define_flags(values: flags.FlagValues) -> None:
    serve_main.define_flags(values)
    for name, default in (("num_clients", 10), ("rounds", 50), ("port", 0)):
        values.set_default(name, default)
    values["web"].help = "Draw digits in a browser, and train on them beside the clients."


def main(values: flags.FlagValues) -> None:
    if not values.clients_per_round <= values.num_clients <= _MAX_CLIENTS:
        raise fedavg.FedAvgError(
            f"--num_clients must be from --clients_per_round to {_MAX_CLIENTS}."
        )
    if not (is_loopback(values.host) or (values.tls_cert and read_token(values.token_file))):
        raise fedavg.FedAvgError(
            "For another --host, give demo a certificate and a token, or use serve."
        )
    config = fedavg.TrainConfig(task=values.task)
    data = fedavg.load_data(config_flags.data_config(values, config))
    population = data.train
    draws = values.web and same_layout(data.spec.input_shape, (28, 28))
    if values.web and not values["rounds"].present:
        values.set_default("rounds", _WEB_ROUNDS)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))

        def start_clients(url: str) -> None:
            say(f"Starting {len(population)} clients.")
            if draws:
                say(f"Draw digits for the shared model at {url}/draw")
            for client, name in enumerate(population.client_ids):
                x, y = population.examples(client)
                np.savez(folder / f"{client}.npz", x=x, y=y)
                options = {
                    "server": url,
                    "dataset": folder / f"{client}.npz",
                    "client_id": name,
                    # With a token their keys last, and a resumed run asks for the same.
                    "cache_dir": None if read_token(values.token_file) else folder,
                    "key_holder": values.key_holder,
                    "token_file": values.token_file,
                    "ca_file": values.tls_cert,
                    "patience": 5,
                }
                command = [f"--{flag}={value}" for flag, value in options.items() if value]
                process = subprocess.Popen(
                    [sys.executable, "-m", "tflite_client", *command], stdout=subprocess.DEVNULL
                )
                stack.enter_context(process)
                stack.callback(process.kill)

        serve_main.main(values, start_clients, _WEB_REST_SECONDS if values.web else 0)
