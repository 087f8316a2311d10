"""Imports TensorFlow Federated, or says how to install the one release that works."""

import atexit
import importlib.metadata
import importlib.util
import shlex
import sys

from tflite_client.errors import FedAvgError, first_line

VERSION = "0.87.0"


def _mend(problem: str) -> FedAvgError:
    python = shlex.quote(sys.executable)
    has_pip = importlib.util.find_spec("pip") is not None
    install = f"{python} -m pip install" if has_pip else f"uv pip install --python {python}"
    return FedAvgError(f"{problem} Run:\n  {install} --no-deps tensorflow-federated=={VERSION}")


try:
    _found = importlib.metadata.version("tensorflow-federated")
except importlib.metadata.PackageNotFoundError:
    raise _mend("TensorFlow Federated is not installed.") from None
if _found != VERSION:
    raise _mend(f"TensorFlow Federated {_found} is installed, but {VERSION} is needed.")
try:
    import tensorflow_federated as tff
    from tensorflow_federated.python.core.impl.context_stack import set_default_context
except ImportError as error:
    raise _mend(f"TensorFlow Federated does not load ({first_line(error)}).") from error

# TFF's default context prints an error if it is collected as late as the interpreter's shutdown.
atexit.register(set_default_context.set_no_default_context)

__all__ = ["tff"]
