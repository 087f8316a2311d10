"""Settings that TensorFlow and its neighbours read once, as they load."""

import os
import platform

IS_LINUX_ON_X86 = (platform.system(), platform.machine()) == ("Linux", "x86_64")
"""The only kind of machine that the choice of kernels was measured on."""
_DEFAULTS = {
    "KERAS_BACKEND": "tensorflow",
    "TF_CPP_MIN_LOG_LEVEL": "3",
    # Without it a session's thread count is ignored, and parallel clients fight over one pool.
    "TF_OVERRIDE_GLOBAL_THREADPOOL": "1",
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "RAY_BACKEND_LOG_LEVEL": "warning",
    # Nothing phones home.
    "NO_GCE_CHECK": "true",
    "RAY_USAGE_STATS_ENABLED": "0",
}


def configure() -> None:
    """Sets each variable that the user has not set."""
    if IS_LINUX_ON_X86:  # Off by default on AMD processors, where it doubles the CNN's speed.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)
