"""Imports TensorFlow Federated, or says how to get the one release that works."""

import atexit

from tff_fedavg.imports import hooks
from tflite_client.errors import FedAvgError, first_line

VERSION = hooks.TFF_VERSION
_REMEDY = f"Installing tff-fedavg again, with pip or scripts/setup, brings TFF {VERSION}."

if (_found := hooks.installed_tff_version()) != VERSION and not hooks.BUNDLED.exists():
    _problem = f"{_found} is installed, but {VERSION} is needed" if _found else "is not installed"
    raise FedAvgError(f"TensorFlow Federated {_problem}. {_REMEDY}")
try:
    import tensorflow_federated as tff
    from tensorflow_federated.python.core.impl.context_stack import set_default_context
except ImportError as error:
    raise FedAvgError(
        f"TensorFlow Federated does not load ({first_line(error)}). {_REMEDY}"
    ) from error

# TFF's default context prints an error if it is collected as late as the interpreter's shutdown.
atexit.register(set_default_context.set_no_default_context)

__all__ = ["tff"]
