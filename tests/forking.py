"""The command in a real process, forked from one that has spent seconds loading TensorFlow."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    ["tff_fedavg.coordinator.serving", "tff_fedavg.training.loop", "tff_fedavg.run_folder.curves"]
)


def keep_all_exports():
    """Tests share one cache, and many serve the same model."""
    from tff_fedavg.export import reusing

    reusing._MOST_KEPT = 1000


def _main(arguments, outputs, cwd, environment):
    from tff_fedavg_experiments.main import main

    keep_all_exports()
    for descriptor, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = ["tff-fedavg", *arguments]
    main()


class Forked(contextlib.AbstractContextManager):
    """As much of `Popen` as the tests use. `outputs` are the paths of stdout and stderr."""

    def __init__(self, arguments, outputs, cwd=None):
        given = list(map(str, arguments)), outputs, cwd or os.getcwd(), dict(os.environ)
        self._process = _CONTEXT.Process(target=_main, args=given)
        self._process.start()
        self.pid, self.kill = self._process.pid, lambda: self.send_signal(signal.SIGKILL)

    def poll(self):
        return self._process.exitcode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("tff-fedavg", timeout)
        return self.poll()

    def __exit__(self, *_):
        self.kill()
        self.wait()
