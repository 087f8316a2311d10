"""The built wheel, outside the checkout."""

import re
import shutil
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
from support import ROOT, assert_refused, run


@pytest.mark.long
def test_the_wheel_brings_tff_and_trains_elsewhere(tmp_path):
    ignored = shutil.ignore_patterns(
        ".*", "target", "build", "*.egg-info", "runs", "__pycache__", "_bundled"
    )
    shutil.copytree(ROOT, tmp_path / "source", ignore=ignored)
    assert run(sys.executable, "-m", "venv", tmp_path / "venv").returncode == 0
    pip = [tmp_path / "venv/bin/pip", "-q"]
    built = run(*pip, "wheel", "--no-deps", tmp_path / "source", "-w", tmp_path)
    assert built.returncode == 0, built.stderr
    (wheel,) = tmp_path.glob("*.whl")
    assert wheel.stat().st_size < 10e6
    names = set(zipfile.ZipFile(wheel).namelist())
    packages = {name.split("/")[0] for name in names if ".dist-info" not in name}
    assert packages == {"tff_fedavg", "tff_fedavg_experiments", "tflite_client"}
    for path in (ROOT / "tff_fedavg").rglob("*.*"):
        if path.is_file() and path.parent.name != "__pycache__":
            assert str(path.relative_to(ROOT)) in names
    assert len([name for name in names if re.search(r"_bundled/.*/LICENSE", name)]) == 2
    assert run(*pip, "install", "--no-compile", "--no-deps", wheel).returncode == 0
    shutil.rmtree(tmp_path / "source")

    # The dependencies are linked from this environment, which saves installing them again.
    (site,) = (tmp_path / "venv").glob("lib/*/site-packages")

    def train(*flags):
        command = [tmp_path / "venv/bin/tff-fedavg", "train", "--flagfile=mnist_2nn"]
        return run(*command, "--dataset=mnist_sample", "--rounds=2", *flags, cwd=tmp_path)

    # Beside the TFF that pip picks when it gives up.
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if "tff_fedavg" not in path.name and not (site / path.name).exists():
            (site / path.name).symlink_to(path)
    (site / "tensorflow_federated.py").write_text("raise SystemExit('the wrong TFF')\n")
    (site / "tensorflow_federated-0.1.0.dist-info").mkdir()
    metadata = "Name: tensorflow-federated\nVersion: 0.1.0\n"
    (site / "tensorflow_federated-0.1.0.dist-info/METADATA").write_text(metadata)
    result = train()
    assert (result.returncode, result.stderr) == (0, "")
    assert "Test accuracy after 2 rounds" in result.stdout
    stored = ROOT / "tests/released/0.1.0"
    data = [f"--dataset={stored}/data.npz", "--partition=natural", "--num_clients=4"]
    result = train(*data, f"--model={stored}/saved.h5")
    assert result.returncode == 0, result.stderr
    shutil.rmtree(site / "tff_fedavg/_bundled")
    assert_refused(train(), "0.1.0 is installed", "Installing tff-fedavg again")


def test_setup_says_what_to_do_without_python_or_uv(tmp_path):
    for name in ("requirements.txt", "pyproject.toml", "setup.py"):
        shutil.copy(ROOT / name, tmp_path)
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    (tmp_path / "bin").mkdir()
    for tool in ("bash", "cat", "cksum", "dirname", "readlink", "rm", "uname"):
        (tmp_path / "bin" / tool).symlink_to(shutil.which(tool))
    result = run(tmp_path / "scripts/run", "train", env={"PATH": str(tmp_path / "bin")})
    assert_refused(result, "Python 3.11 to 3.13 was not found", "install uv")
