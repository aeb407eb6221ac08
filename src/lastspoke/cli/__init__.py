"""The `lastspoke` command."""

import os
import sys

import typer

from lastspoke.cli.commands import app
from lastspoke.errors import LastspokeError
from lastspoke.messages.terminal import printable


def main() -> None:
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")  # the terminal may not be UTF-8
    try:
        status = app(sys.argv[1:] or ["--help"], prog_name="lastspoke", standalone_mode=False)
        sys.stdout.flush()
    except LastspokeError as error:
        status = _fail(str(error), 1)
    except typer.TyperException as error:
        status = _fail(
            f"{error.format_message().rstrip('.')}. See `lastspoke --help`.", error.exit_code
        )
    except typer.Abort:
        status = 130
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or exiting fails again
        closed_early = isinstance(error, BrokenPipeError)  # as in `lastspoke show ... | head`
        status = 1 if closed_early else _fail(str(error), 1)
    sys.exit(status)


def _fail(message: str, status: int) -> int:
    print(f"lastspoke: {printable(' '.join(message.split()))}", file=sys.stderr)
    return status
