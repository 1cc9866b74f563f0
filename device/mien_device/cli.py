"""The `mien` command: finds a subcommand, runs it, and reports each expected error in one line."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

DEVICE_COMMANDS = {name: f"mien_device.commands.{name}" for name in ("run", "record", "bench", "doctor")}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        from mien.messages import escape_control_characters
        from mien.videofile import redact_location

        # argparse quotes an unexpected URL, with any password in it.
        message = escape_control_characters(" ".join(map(redact_location, message.split(" "))))
        self.exit(2, f"{self.prog}: {message}; see {self.prog} --help\n")


def main(argv: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if argv is None else argv
    if arguments and arguments[0] in DEVICE_COMMANDS and "numpy" not in sys.modules:
        # As numpy loads, OpenBLAS starts a thread on every core, which spins for a while. These commands need none.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from mien.errors import MienError
    from mien.installation import format_install_command
    from mien.messages import report

    try:
        exit_code = _run_command(*arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        return 130
    except MienError as error:
        report(str(error))
    except OSError as error:
        report(f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error))
    except ModuleNotFoundError as error:  # most often a workstation's command, after a plain install
        report(f"{error.name} is not installed; run: {format_install_command('train,onnx')}")
    except MemoryError:
        report("out of memory; close other programs, or try a smaller input")
    else:
        return exit_code
    return 1


def _run_command(name: str = "--help", *arguments: str) -> int:
    from mien.messages import report
    from mien.videofile import redact_location

    if name in ("-h", "--help", "help"):
        print(_format_overview())
        return 0
    if name == "--version":
        from importlib.metadata import version

        print("mien", version("mien"))
        return 0
    module = DEVICE_COMMANDS.get(name) or _find_workstation_commands().get(name)
    if module is None:
        choices = ", ".join(DEVICE_COMMANDS | _find_workstation_commands())
        report(f"{redact_location(name)!r} is not a command; choose from {choices}")
        return 2
    command = importlib.import_module(module)
    parser = _Parser(
        prog=f"mien {name}", description=command.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    command.add_arguments(parser)
    return command.run(parser.parse_args(arguments))


def _find_workstation_commands() -> dict[str, str]:
    """Scanning entry points is slow on a Pi, so the device's commands are found without it."""
    from importlib.metadata import entry_points

    return {entry.name: entry.module for entry in entry_points(group="mien.commands")}


def _format_overview() -> str:
    lines = ["usage: mien COMMAND [options]", "", "Facial expression recognition in live video."]
    for title, commands in (
        ("On the device", DEVICE_COMMANDS),
        ("On the workstation", _find_workstation_commands()),
    ):
        lines += ["", f"{title}:"]
        lines += [f"  {name:<17}{_read_summary(module)}" for name, module in commands.items()]
    return "\n".join([*lines, "", "Example: mien run demo", "Each command has its own --help."])


def _read_summary(module: str) -> str:
    from mien.errors import MienError

    try:
        command = importlib.import_module(module)
    except (ImportError, MienError) as error:
        return f"(not available: {error})"
    return (command.__doc__ or "").partition("\n")[0]
