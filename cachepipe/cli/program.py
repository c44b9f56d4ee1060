"""The process around a command: finding it, and how each way of ending is shown."""

import gc
import importlib
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

import click

from cachepipe.cli.output import Report, complain, describe, show
from cachepipe.config.mistakes import WrongCall
from cachepipe.errors import ProgramStopped, did_you_mean

# What `--help` lists. Asking the commands themselves would import nearly everything.
_COMMANDS = {
    "warm": "Download and build the datasets that are not cached yet.",
    "head": "Print a dataset's first rows.",
    "explain": "Say whether datasets are warm, and what has changed if not.",
    "datasets": "List the known datasets, or describe those named.",
    "smoke": "Test datasets on their samples, or test their URLs.",
    "ls": "List the cached datasets.",
    "verify": "Check every byte in the cache against its record.",
    "prune": "Give back disk space.",
    "pin": "Fetch a config's unpinned sources, and write in their digests.",
    "key": "Print a key for a CI cache that holds these datasets.",
    "push": "Upload finished datasets to a team's remote cache.",
    "adopt": "Use an earlier build's rows instead of building again.",
}

_FAILED, _WRONG_CALL = 1, 2
_INTERRUPTED, _PIPE_CLOSED = 130, 141  # as a shell reports SIGINT and SIGPIPE


def _tune_interpreter() -> None:
    """Settings of the whole process, which are the command's to make and not the library's."""
    # Threads that download and inflate need the GIL often and briefly; by default they wait 5 ms.
    sys.setswitchinterval(0.001)
    gc.set_threshold(50_000)  # imports and builds make many objects and few cycles


class Program(click.Group):
    def __init__(self, name: str, **settings: Any) -> None:
        super().__init__(name, **settings)
        self._owns_process = False  # as opposed to being called by another program
        click.version_option(package_name="cachepipe", message="cachepipe %(version)s")(self)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _COMMANDS:
            module = importlib.import_module(f"cachepipe.cli.{cmd_name}")
            if self._owns_process:
                # Or Python searches all that was imported for cycles as it exits. This must come
                # before the user's code, whose open files would never be flushed if frozen.
                gc.freeze()
            return getattr(module, cmd_name)  # type: ignore[no-any-return]
        if ctx.resilient_parsing:
            return None
        hint = did_you_mean(cmd_name, _COMMANDS)
        raise click.UsageError(f"There is no command {cmd_name!r}. {hint}", ctx)

    def main(self, args: Sequence[str] | None = None, *more: Any, **settings: Any) -> NoReturn:
        self._owns_process = args is None
        args = list(sys.argv[1:] if args is None else args)
        _tune_interpreter()
        as_json = "--json" in args  # known even if the rest does not parse
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: complain(f"warning: {message}")
                report, status = self._run(args, more, settings)
            if report:
                show(report, as_json)
        except KeyboardInterrupt:
            status = _INTERRUPTED
        except OSError as error:
            # Python flushes stdout again as it exits, which must not fail too.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            status = _PIPE_CLOSED if isinstance(error, BrokenPipeError) else _FAILED
            if status == _FAILED:
                complain(f"Cannot write the results: {error.strerror}.")
        sys.exit(status)

    def _run(
        self, args: list[str], more: Sequence[Any], settings: dict[str, Any]
    ) -> tuple[Report | None, int]:
        try:
            result = super().main(args, *more, **{**settings, "standalone_mode": False})
        except click.ClickException as error:
            error.show()
            return Report({"error": error.format_message()}, ok=False), error.exit_code
        except click.Abort:
            message, status = "Interrupted. Finished work is kept.", _INTERRUPTED
        except WrongCall as error:
            message, status = str(error), _WRONG_CALL
        except ProgramStopped as stop:
            advice = "This command builds nothing, so run `cachepipe warm` on the dataset first."
            message, status = f"The dataset's code reads {stop}. {advice}", _FAILED
        except Exception as error:
            message, status = describe(error), _FAILED
        else:
            if isinstance(result, Report):
                return result, 0 if result.ok else _FAILED
            return None, result or 0  # --help or --version
        complain(message)
        return Report({"error": message}, ok=False), status
