"""Keeps the secret key of homomorphic rounds. Another party than the coordinator's must run it."""

from pathlib import Path

from absl import flags

import tff_fedavg as fedavg
from tflite_client.connection import KEY_HOLDER_VARIABLE

from . import config_flags

_NETWORK = ("host", "port", "tls_cert", "tls_key", "token_file", "allow_insecure")


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("key_dir", None, "The keys' folder; made if it is new. Required.", values)
    flags.DEFINE_integer("min_updates", 3, "Decrypt no sum of fewer.", 2, flag_values=values)
    config_flags.define_only(values, fedavg.ServeConfig, _NETWORK)
    values.set_default("port", 8081)
    values[
        "token_file"
    ].help = f"A file with the coordinator's token. Or set {KEY_HOLDER_VARIABLE}."


def main(values: flags.FlagValues) -> None:
    if not values.key_dir:
        raise fedavg.FedAvgError("Give --key_dir.")
    from tff_fedavg.coordinator.key_holder import hold_keys

    network = config_flags.read(values, fedavg.ServeConfig)
    hold_keys(Path(values.key_dir).expanduser(), values.min_updates, network)
