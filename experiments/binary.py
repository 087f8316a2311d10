"""What all commands share: flags, help, messages and exit statuses."""

import atexit
import logging
import os
import signal
import sys
import textwrap
from pathlib import Path
from types import ModuleType

from absl import app, flags
from tqdm import tqdm

from tflite_client.errors import FedAvgError, reading

_FLAGFILES = Path(__file__).parent / "flagfiles"
_MOST_REMEMBERED = 10_000


class _Messages(logging.Handler):
    """News goes to stdout and warnings to stderr, both clear of the progress bar."""

    def __init__(self) -> None:
        super().__init__()
        self._warned: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.WARNING:
            say(record.getMessage())
        elif (text := record.getMessage()) not in self._warned:  # As from each trial of a sweep.
            if len(self._warned) > _MOST_REMEMBERED:  # A server warns for months.
                self._warned.clear()
            self._warned.add(text)
            tqdm.write(f"warning: {text}", file=sys.stderr)


def say(text: str) -> None:
    tqdm.write(text)
    sys.stdout.flush()


def quiet_runs(level: int = logging.WARNING) -> None:
    """For a command of many runs, each of which would announce itself."""
    for name in ("evaluation", "privacy", "run_folder", "training"):
        logging.getLogger(f"tff_fedavg.{name}").setLevel(level)


def _help(command: str, module: ModuleType, values: flags.FlagValues, is_full: bool) -> str:
    """A command with many flags lists those that most people need as USUAL_FLAGS."""
    parts = [f"usage: tff-fedavg {command} [FLAGS]", str(module.__doc__).strip()]
    if is_full or not (names := getattr(module, "USUAL_FLAGS", "").split()):
        presets = ", ".join(sorted(path.stem for path in _FLAGFILES.glob("*.flags")))
        return "\n\n".join([*parts, values.get_help().strip(), f"--flagfile's presets: {presets}."])
    lines = []
    for flag in (values[name] for name in names):
        default = "" if flag.default in (None, False) else f" Default: {flag.default}."
        lines.append(_wrapped(f"--{flag.name:<21}{flag.help}{default}", 2, 25))
    others = " ".join(f"--{name}" for name in [*values, "flagfile"] if name not in names)
    return "\n\n".join(
        [*parts, "\n".join(lines), "--helpfull explains the others:", _wrapped(others, 4, 4)]
    )


def _wrapped(text: str, first: int, later: int) -> str:
    return textwrap.fill(
        text, 100, initial_indent=" " * first, subsequent_indent=" " * later, break_on_hyphens=False
    )


def _flagfile(name: str, within: tuple[Path, ...]) -> list[str]:
    """absl knows no presets, and reads in the locale's encoding."""
    from tflite_client.tables.text_files import open_text

    path = Path(name).expanduser()
    if not path.is_file() and (_FLAGFILES / f"{path}.flags").is_file():
        path = _FLAGFILES / f"{path}.flags"
    if path in within:
        raise FedAvgError(f"The flagfile {path} includes itself.")
    with reading(path, "a flagfile"), open_text(path) as file:
        lines = [line for line in map(str.strip, file) if line and not line.startswith(("#", "//"))]
    return _expanded(lines, (*within, path))


def _expanded(arguments: list[str], within: tuple[Path, ...] = ()) -> list[str]:
    joined = []
    for argument in (remaining := iter(arguments)):
        flag, equals, name = argument.partition("=")
        if flag in ("--flagfile", "-flagfile"):
            joined += _flagfile(name if equals else next(remaining, ""), within)
        else:
            joined.append(argument)
    return joined


def _parse(
    command: str, values: flags.FlagValues, arguments: list[str], positional: str | None = None
) -> None:
    """`positional` names a flag whose value may stand alone, as the first argument."""
    if positional and arguments and not arguments[0].startswith("-"):
        arguments = [f"--{positional}={arguments[0]}", *arguments[1:]]
    try:
        extra = values([command, *_expanded(arguments)])[1:]
    except flags.Error as error:
        raise FedAvgError(f"{str(error).rstrip('.')}. See tff-fedavg {command} --help.") from error
    if extra:
        raise FedAvgError(f"Unexpected argument '{extra[0]}'. Flags look like --name=value.")


def _route_logs() -> None:
    logging.getLogger().handlers = [logging.NullHandler()]
    logging.captureWarnings(True)
    logging.getLogger("tensorflow").addFilter(lambda record: False)
    for name in ("tff_fedavg", "tflite_client"):
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [_Messages()], False
        logger.setLevel(logging.INFO)


def run(command: str, module: ModuleType, arguments: list[str]) -> None:
    """Runs a command's module, which has `define_flags(values)` and `main(values)`."""
    # Flags of our own, since TensorFlow's libraries define theirs in absl's global set.
    values = flags.FlagValues()
    module.define_flags(values)
    if {"--help", "-h", "-help", "--helpfull", "--helpshort"} & set(arguments):
        print(_help(command, module, values, "--helpfull" in arguments))
        return

    def main(_: list[str]) -> None:
        _route_logs()
        _parse(command, values, arguments, getattr(module, "POSITIONAL", None))
        module.main(values)

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Save as for Ctrl-C.
    status = 0
    try:
        app.run(main, argv=[command])
    except SystemExit as stop:
        status = int(stop.code or 0)
    except FedAvgError as error:
        print(f"error: {error}", file=sys.stderr)
        status = 2
    except KeyboardInterrupt:
        print("Interrupted. The same command goes on from the last checkpoint.", file=sys.stderr)
        status = 130
    _exit(status)


def _exit(status: int) -> None:
    """Skips tearing TensorFlow down, which takes a second, and waiting for clients in training."""
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
