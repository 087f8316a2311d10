"""`tff-fedavg COMMAND FLAGS`."""

import importlib
import importlib.metadata
import io
import os
import sys
from typing import Any

from . import binary

COMMANDS = {
    "train": "Simulate FedAvg or FedSGD on a Keras model",
    "inspect": "Show a dataset's clients, sizes and label skew",
    "predict": "Write a run's predictions for new rows",
    "evaluate": "Score a run on each client, with a confusion matrix",
    "compare": "Is federating worth it? Against pooled data, and each client alone",
    "export": "Turn a run or a Keras model into a trainable TFLite bundle",
    "serve": "Run rounds over real devices",
    "keyholder": "Keep the secret key of homomorphic rounds",
    "devices": "List a served run's devices, or revoke one",
    "rollback": "Take a run back to an earlier round",
    "client": "Be one device in a coordinator's rounds",
    "demo": "Run a coordinator and ten clients on this machine",
    "sweep": "Find the rounds to a target over rates, C, E, B and seeds",
    "study": "Compare algorithms or other variants of a run, over seeds",
    "reproduce": "Run an experiment of the paper",
    "plot": "Compare runs by rounds, bytes, updates or time",
}


def _usage() -> str:
    lines = [f"  {name:<11}{summary}" for name, summary in COMMANDS.items()]
    return "\n".join(
        ["usage: tff-fedavg COMMAND [FLAGS]", "", *lines, "", "Add --help for a command's flags."]
    )


def _read_for_client(content: Any, spec: Any) -> Any:
    from tff_fedavg.data.for_model import read_other

    return read_other(content, spec, prefer_test=False)


def main() -> None:
    try:
        _run()
        sys.stdout.flush()
    except BrokenPipeError:  # As in `--help | head`. Python would flush, and fail, again at exit.
        os._exit(141)


def _run() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Any label can be printed in any locale.
        sys.stdout.reconfigure(errors="backslashreplace")
    os.environ["KERAS_BACKEND"] = "tensorflow"  # Whatever the user's other programs prefer.
    command, *arguments = sys.argv[1:] or [""]
    if command in ("help", "--help", "-h"):
        print(_usage())
    elif command == "--version":
        print(importlib.metadata.version("tff-fedavg"))
    elif command == "client":  # The same program runs on devices, which have no absl.
        from tflite_client.__main__ import main as run_client

        sys.exit(run_client(arguments, "tff-fedavg client", _read_for_client))
    elif command in COMMANDS:
        binary.run(command, importlib.import_module(f"{__package__}.{command}_main"), arguments)
    else:
        print(f"Unknown command '{command}'.\n" * bool(command) + _usage(), file=sys.stderr)
        sys.exit(2)
