"""The web client: its table reader under Node, and its packed library in a new Vite app."""

import json
import shutil
import subprocess

import filelock
import pytest
from support import ROOT

WEB = ROOT / "tflite_client/web"
_APP = {
    "package.json": '{"name": "app", "private": true, "type": "module"}',
    "index.html": '<link rel="icon" href="data:,"><script type="module" src="/main.ts"></script>',
    "main.ts": """import { FederatedClient, type Progress } from "tff-fedavg-web";
const events: Progress[] = [];
const start = (settings: { server: string; clientId: string }) =>
  new FederatedClient({ ...settings, onProgress: (event) => events.push(event) });
Object.assign(window, { start, events });
""",
}


def _run(*command, cwd=WEB, **options):
    done = subprocess.run(command, cwd=cwd, capture_output=True, timeout=180, **options)
    assert not done.returncode, (done.stdout + done.stderr).decode()
    return done.stdout.decode()


def install(shared_folder):
    if not shutil.which("npm"):
        pytest.skip("Node is not installed")
    with filelock.FileLock(shared_folder / "npm.lock"):
        if not (WEB / "node_modules").is_dir():
            _run("npm", "ci", "--ignore-scripts")


def read_tables(jobs):
    """For each job, its result or its error's message."""
    tsx = WEB / "node_modules/.bin/tsx"
    output = _run(tsx, "test/read-tables.ts", input=json.dumps(jobs, default=str).encode())
    return list(map(json.loads, output.rstrip("\n").split("\n")))


def build_app(folder):
    for name, text in _APP.items():
        (folder / name).write_text(text)
    _run("npm", "pack", f"--pack-destination={folder}")
    _run("npm", "install", "--offline", "--no-audit", *folder.glob("*.tgz"), cwd=folder)
    programs = WEB / "node_modules/.bin"
    _run(programs / "tsc", "--noEmit", "--strict", "--module", "preserve", "main.ts", cwd=folder)
    _run(programs / "vite", "build", cwd=folder)
    return folder / "dist"
