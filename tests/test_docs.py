"""The examples in the README and under docs/."""

import importlib
import inspect
import os
import re
import shlex
import sys
from pathlib import Path

import portpicker
import pytest
from absl import flags
from support import COMMAND, ROOT, csv_rows, run
from tff_fedavg_experiments import binary

import tff_fedavg as fedavg
import tflite_client
from tflite_client import __main__ as client

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    words = [shlex.split(line, comments=True) for line in lines]
    words = [[word for word in line if word != "&"] for line in words]
    return [line[1:] for line in words if line[:1] in (["scripts/run"], ["tff-fedavg"])]


@pytest.mark.slow
def test_the_readmes_first_commands_and_all_python_examples_run(tmp_path):
    first_screen = blocks(PAGES[0], "sh")[0]
    outputs = [
        run(COMMAND, *shlex.split(line, comments=True)[1:], cwd=tmp_path)
        for line in first_screen.splitlines()
        if line.startswith(("scripts/run train", "scripts/run export"))
    ]
    assert [result.returncode for result in outputs] == [0, 0], outputs
    assert float(re.search(r"rounds: ([\d.]+)%", outputs[0].stdout)[1]) > 94
    examples = [code for page in PAGES for code in blocks(page, "python")]
    assert len(examples) > 3
    program = "\n".join(f"exec({code!r}, {{}})" for code in examples)
    result = run(sys.executable, "-c", program, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "Exception ignored" not in result.stderr


@pytest.mark.slow
def test_the_tutorial_runs_as_it_is_written(tmp_path):
    script = "".join(blocks(ROOT / "docs/tutorial.md", "sh"))
    script = script.replace("8080", str(portpicker.pick_unused_port()))
    path = f"{Path(COMMAND).parent}:{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "XDG_CACHE_HOME": str(tmp_path / "cache")}
    result = run("bash", "-e", "-c", script, cwd=tmp_path, env=environment, timeout=300)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.count("50 reports were accepted") == 3
    assert re.search(r"\| all( \| [\d.]+%){6} \|", result.stdout)  # One seed has no deviation.
    truth, found = (csv_rows(f"{name}.csv") for name in ("new_patients", "predictions"))
    assert sum(a["diagnosis"] == b["prediction"] for a, b in zip(truth, found, strict=True)) > 63


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_flags_and_links_exist(page):
    known = {"help", "helpfull", "flagfile", "upgrade", "no", "head", "address"}
    for path in (ROOT / "scripts/benchmarks").glob("*.py"):
        known |= set(re.findall(r'add_argument\("--(\w+)', path.read_text()))
    known |= set(re.findall(r'add\("--(\w+)', (ROOT / "tflite_client/__main__.py").read_text()))
    defined = {}
    for path in (ROOT / "experiments").glob("*_main.py"):
        defined[path.stem[:-5]] = importlib.import_module(f"tff_fedavg_experiments.{path.stem}")
        defined[path.stem[:-5]].define_flags(values := flags.FlagValues())
        known |= {*values, *(f"no{name}" for name in values)}
    for command, *arguments in commands(page):
        if command == "client":
            client._parse(arguments, command)
        elif "--help" not in arguments:
            defined[command].define_flags(values := flags.FlagValues())
            binary._parse(command, values, arguments, getattr(defined[command], "POSITIONAL", None))
    assert set(re.findall(r"`--(\w+)", page.read_text())) <= known
    for target in re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text()):
        assert (page.parent / target).exists(), target
    for target, anchor in re.findall(r"\]\(([^)#:]*)#([^)]*)\)", page.read_text()):
        headings = re.findall(r"(?m)^#+ (.*)", (page.parent / (target or page.name)).read_text())
        assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_reference_has_every_public_name_with_its_parameters():
    text = (ROOT / "docs/python-api.md").read_text()
    trainer = {f"Trainer.{n}": f for n, f in vars(tflite_client.Trainer).items() if n[0] != "_"}
    names = {n: getattr(one, n) for one in (fedavg, tflite_client) for n in one.__all__}
    for name, value in (names | trainer).items():
        if inspect.isfunction(value):
            parameters = [one for one in inspect.signature(value).parameters if one != "self"]
            assert f"`{name}({', '.join(parameters)})`" in text
        assert f"`{name}" in text
