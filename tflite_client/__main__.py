"""Trains on one client's examples, in a coordinator's rounds, until the run ends."""

import argparse
import io
import logging
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from tflite_client.client import DeviceClient
from tflite_client.connection import TOKEN_VARIABLE, Connection, checked_token, read_token
from tflite_client.datasets import Source, read_archive
from tflite_client.errors import FedAvgError
from tflite_client.examples import check_numbers
from tflite_client.homomorphic import PublicKey
from tflite_client.policy import Policy
from tflite_client.tables.dates import ORDERS
from tflite_client.tables.options import listed

Reader = Callable[[Any, Any], Any]
"""A `Source`'s `read_other`."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise FedAvgError(f"{message}. See --help.")


def _parse(arguments: Sequence[str] | None, program: str) -> argparse.Namespace:
    parser = _Parser(program, description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--server", required=True, help="the coordinator's URL")
    add("--dataset", required=True, help="a table, an .npz file, or a folder of images")
    add("--label_column", help="where it differs from the model's own")
    add("--noheader", dest="header", action="store_const", const=False, help="columns go by number")
    add("--header", action="store_const", const=True, help="the table has one; the model's had not")
    add("--decimal", choices=("point", "comma"), help="the table's mark, if it is in doubt")
    add("--date_order", choices=ORDERS, help="for dates such as 01/02/2024")
    add("--missing_values", help="what else marks a missing value here, such as -9999")
    add("--numeric_columns", help="columns whose values are right, however strange")
    add("--ignore_columns", help="columns to take as missing in every row")
    add("--client_id", required=True, help="this device's name, the same in every round")
    add("--policy", type=Path, help="a TOML file with this site's rules for what may leave")
    add("--dry_run", action="store_true", help="print what would leave, and send none of it")
    add("--token_file", help=f"a file with the enrolment token; or set {TOKEN_VARIABLE}")
    add("--token", help="the token itself, which other users of this machine may then see")
    add("--pin", help="trust only the certificate with this SHA-256 hash, as serve prints it")
    add("--ca_file", help="certificates to trust in place of the system's")
    add("--cache_dir", type=Path, help="for bundles, this device's key and audit.jsonl")
    add("--save_model", type=Path, help="a folder for the final model, personalised if the run is")
    add("--patience", type=float, help="seconds to retry a silent server (60; a week once joined)")
    add("--allow_insecure", action="store_true", help="allow plain http beyond this machine")
    add("--require_secure_aggregation", action="store_true", help="never send a readable update")
    add("--key_holder", help="for homomorphic rounds: the key holder's URL, or its public.key")
    return parser.parse_args(arguments)


def _data(flags: argparse.Namespace, read_other: Reader | None) -> Any:
    """What is plainly wrong is refused before the server is asked."""
    path = Path(flags.dataset).expanduser()
    if path.suffix.lower() == ".npz":
        x, y, _ = read_archive(path)
        if isinstance(x, np.ndarray) and isinstance(y, np.ndarray):
            check_numbers(x, y if y.dtype.kind in "fiub" else np.zeros(y.shape), flags.dataset)
    elif not path.exists() and (path.suffix or not read_other):  # Else it may be a dataset's name.
        raise FedAvgError(f"{path} does not exist.")
    spelling = flags.label_column, flags.header, flags.decimal, flags.date_order
    lists = map(listed, (flags.missing_values, flags.numeric_columns, flags.ignore_columns))
    missing, numeric, ignored = lists
    return Source(path, *spelling, read_other, missing, numeric, ignored)


def _public_key(flags: argparse.Namespace) -> PublicKey | None:
    if not (place := flags.key_holder):
        return None
    if "://" not in place:
        return PublicKey.from_file(Path(place).expanduser())
    if place.rstrip("/") == flags.server.rstrip("/"):
        raise FedAvgError("--key_holder must be another party than --server, or nothing is hidden.")
    options = flags.ca_file, flags.patience, flags.allow_insecure, "--key_holder"
    return PublicKey.from_holder(Connection(place, None, *options))


def _run(flags: argparse.Namespace, read_other: Reader | None) -> str:
    data = _data(flags, read_other)
    policy = flags.policy and Policy.from_file(flags.policy.expanduser())
    token = checked_token(flags.token) if flags.token else read_token(flags.token_file)
    connection = Connection(
        flags.server, token, flags.ca_file, flags.patience, flags.allow_insecure, pin=flags.pin
    )
    client = DeviceClient(
        connection,
        flags.client_id,
        data,
        flags.cache_dir,
        flags.require_secure_aggregation,
        flags.save_model,
        _public_key(flags),
        policy,
    )
    if flags.dry_run:
        return client.dry_run()
    return f"The run has ended. {client.run()} reports were accepted."


def main(
    arguments: Sequence[str] | None = None,
    program: str = "tff-fedavg-client",
    read_other: Reader | None = None,
) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Any label can be printed in any locale.
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.basicConfig(stream=sys.stdout, level=logging.INFO, format="%(message)s")
    try:
        try:
            print(_run(_parse(arguments, program), read_other))
        finally:
            sys.stdout.flush()
    except BrokenPipeError:  # As in `--help | head`. Python would flush, and fail, again at exit.
        os._exit(141)
    except FedAvgError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
