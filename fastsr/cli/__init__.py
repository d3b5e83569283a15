"""The ``fastsr`` command. A subcommand is a module with ``parser()`` and ``run(options)``, listed in `COMMANDS`."""

import json
import logging
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from fastsr.cli import demo, restore, train, warm_up
from fastsr.io import FileError

__all__ = ["main"]

COMMANDS = {"demo": demo, "train": train, "warm-up": warm_up}
# The first that fits counts. Any other exception is a bug, and ends with a traceback and code 1.
EXIT_CODES = {FileError: 3, OSError: 3, ValueError: 2, ImportError: 4, MemoryError: 5, KeyboardInterrupt: 130}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit code.

    Parameters
    ----------
    arguments : sequence of str, optional
        By default the program's own.
    """
    words = list(sys.argv[1:] if arguments is None else arguments)
    command = COMMANDS[words.pop(0)] if words and words[0] in COMMANDS else restore
    options = command.parser().parse_intermixed_args(words)
    try:
        with _logging(verbose=getattr(options, "verbose", False)):
            command.run(options)
    except tuple(EXIT_CODES) as error:
        code = next(code for kind, code in EXIT_CODES.items() if isinstance(error, kind))
        message = _explain(error)
        print(f"fastsr: {message}", file=sys.stderr)
        if getattr(options, "json", False):
            print(json.dumps({"error": message, "exit_code": code}))
        return code
    return 0


@contextmanager
def _logging(*, verbose: bool) -> Iterator[None]:
    """Print the library's warnings, and if asked its decisions, while the command runs."""
    logger, handler = logging.getLogger("fastsr"), logging.StreamHandler()
    handler.setFormatter(logging.Formatter("fastsr: %(message)s"))
    level = logger.level
    logger.setLevel(logging.INFO if verbose else logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def _explain(error: BaseException) -> str:
    """Return the library's message, with its keywords spelled as options."""
    message = "interrupted" if isinstance(error, KeyboardInterrupt) else str(error) or type(error).__name__
    message = "; ".join([message, *getattr(error, "__notes__", ())])
    return re.sub(r"`(overwrite|dtype|axes|dataset|exclude)`", r"--\1", message).replace("`select`", "--frames")
