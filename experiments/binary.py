"""What all commands share: flags, help, messages and exit statuses."""

import atexit
import logging
import os
import shutil
import signal
import sys
import textwrap
from pathlib import Path
from types import ModuleType

from absl import app, flags
from tqdm import tqdm

from tflite_client.errors import FedAvgError

_FLAGFILES = Path(__file__).parent / "flagfiles"


class _Messages(logging.Handler):
    """News goes to stdout and warnings to stderr, both clear of the progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.WARNING:
            say(record.getMessage())
        else:
            tqdm.write(f"warning: {record.getMessage()}", file=sys.stderr)


def say(text: str) -> None:
    tqdm.write(text)
    sys.stdout.flush()


def _help(command: str, module: ModuleType, values: flags.FlagValues) -> str:
    width = min(shutil.get_terminal_size().columns, 100)
    lines = [f"usage: tff-fedavg {command} [FLAGS]", "", str(module.__doc__).strip(), ""]
    for name in values:
        default = values[name].default
        lines.append(f"  --{name}" + ("" if default is None else f"={default}"))
        lines += textwrap.wrap(
            values[name].help, width, initial_indent=" " * 6, subsequent_indent=" " * 6
        )
    presets = ", ".join(sorted(path.stem for path in _FLAGFILES.glob("*.flags")))
    text = f"Read flags from a file, one a line, or from a preset: {presets}."
    lines += ["  --flagfile", textwrap.indent(textwrap.fill(text, width - 6), " " * 6)]
    return "\n".join(lines)


def _expand_flagfiles(arguments: list[str], depth: int = 0) -> list[str]:
    """As absl does, but with presets, and for files that a Windows editor saved."""
    from tff_fedavg.data.text_files import open_text
    from tflite_client.errors import reading

    expanded, remaining = [], iter(arguments)
    for argument in remaining:
        flag, equals, value = argument.partition("=")
        if flag not in ("--flagfile", "-flagfile"):
            expanded.append(argument)
            continue
        path = Path(value if equals else next(remaining, "")).expanduser()
        if not path.is_file() and (_FLAGFILES / f"{path}.flags").is_file():
            path = _FLAGFILES / f"{path}.flags"
        if depth > 20:
            raise FedAvgError(f"The flagfile {path} includes itself.")
        with reading(path, "a flagfile"), open_text(path) as file:
            lines = [line.strip() for line in file]
        kept = [line for line in lines if line and not line.startswith(("#", "//"))]
        expanded += _expand_flagfiles(kept, depth + 1)
    return expanded


def _parse(
    command: str, values: flags.FlagValues, arguments: list[str], positional: str | None = None
) -> None:
    """`positional` names a flag whose value may stand alone, as the first argument."""
    if positional and arguments and not arguments[0].startswith("-"):
        arguments = [f"--{positional}={arguments[0]}", *arguments[1:]]
    try:
        extra = values([command, *_expand_flagfiles(arguments)])[1:]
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
        print(_help(command, module, values))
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
    except BrokenPipeError:
        os._exit(141)
    _exit(status)


def _exit(status: int) -> None:
    """Skips tearing TensorFlow down, which takes a second, and waiting for clients in training."""
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
