"""Packs the libraries that no resolver can install for us into a private folder of the package.

TFF 0.87 pins a jaxlib that PyPI no longer has, and it and tensorflow-privacy refuse Python 3.12,
though both run on it. Each keeps its licence.
"""

import platform
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from setuptools import find_packages, setup
from setuptools.command.build_py import build_py

PLATFORM = "manylinux_2_31_x86_64"
WORKER = "tensorflow_federated/data/worker_binary"
WHEELS = """
tensorflow-federated==0.87.0 \
  --hash=sha256:7d6f66b4afb5fdf94fc790fd4610b9e216b2f124a2643d7852ed44e5ed218c56
tensorflow-privacy==0.9.0 \
  --hash=sha256:2c035ee32400011905a8e6690626e16da83cc2899cba746dcdbd4c7ec2b3df10
"""


def unpack_libraries(folder: Path, with_worker: bool) -> None:
    """The worker of TFF's executor weighs 301 MB, and only the tests use it."""
    with tempfile.TemporaryDirectory() as downloads:
        listing = Path(downloads, "wheels.txt")
        listing.write_text(WHEELS, "utf-8")
        options = ["--no-deps", f"--platform={PLATFORM}", "--python-version=3.11"]
        command = [sys.executable, "-m", "pip", "download", "-q", *options, "-d", downloads]
        subprocess.run([*command, "--require-hashes", "-r", str(listing)], check=True)
        shutil.rmtree(folder, ignore_errors=True)
        for path in Path(downloads).glob("*.whl"):
            with zipfile.ZipFile(path) as wheel:
                wheel.extractall(
                    folder, [n for n in wheel.namelist() if with_worker or n != WORKER]
                )
    if with_worker:
        (folder / WORKER).chmod(0o755)


class BuildWithLibraries(build_py):
    def run(self) -> None:
        super().run()
        root = Path(__file__).parent if self.editable_mode else Path(self.build_lib)
        runs_here = (platform.system(), platform.machine()) == ("Linux", "x86_64")
        unpack_libraries(root / "tff_fedavg" / "_bundled", self.editable_mode and runs_here)


packages = find_packages(include=["tff_fedavg*", "tflite_client*"])
# Setuptools wants the folders of data listed too.
packages += ["tff_fedavg.coordinator.http.web"]
packages += [f"tff_fedavg_experiments{folder}" for folder in ("", ".flagfiles", ".paper")]
setup(packages=packages, cmdclass={"build_py": BuildWithLibraries})
