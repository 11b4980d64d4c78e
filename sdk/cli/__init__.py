"""The command line. Exit status: 0 fine, 1 a check failed, 2 bad input."""

from __future__ import annotations

import gc
import signal
import sys

import cv2
import typer

from duolens import __version__
from duolens.cli import deploy, evaluate, frames, learn, record, rigs, tools
from duolens.cli.log import log_to_terminal
from duolens.runtime.errors import DuolensError

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    *(tools.demo, frames.fuse, frames.demosaic, frames.stream, deploy.convert, deploy.verify, rigs.calibrate),
    *(record.record, learn.train, evaluate.evaluate, tools.bench, tools.doctor),
):
    app.command()(command)


@app.callback(invoke_without_command=True)
def overview(context: typer.Context, version: bool = typer.Option(False, "--version")) -> None:
    """One clean colour frame from a monochrome and a colour camera."""
    if context.invoked_subcommand is None:
        print(f"duolens {__version__}" if version else context.get_help())


def run(arguments: list[str]) -> int:
    try:
        with log_to_terminal():
            return app(arguments, prog_name="duolens", standalone_mode=False) or 0
    except (KeyboardInterrupt, typer.Abort):
        return 130
    except DuolensError as error:
        message = str(error)
    except MemoryError:
        message = "there is not enough memory for frames of this size."
    except Exception as error:
        if not hasattr(error, "format_message"):  # Typer's usage errors have no public base class
            raise
        message = error.format_message()
    print("error:", " ".join(message.splitlines()), file=sys.stderr)
    return 2


def main() -> None:
    getattr(cv2.utils, "logging", cv2).setLogLevel(0)  # silent; OpenCV 5 moved the call
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a stopped service still finishes its video
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # nohup's choice stands
        signal.signal(signal.SIGHUP, signal.default_int_handler)  # so does one whose terminal has closed
    gc.set_threshold(100_000)  # loading numba makes many objects and no garbage, so collecting only slows the start
    status = run(sys.argv[1:])
    gc.freeze()  # and the exit
    sys.exit(status)
