"""Messages on standard error, for every command."""

import sys


def escape_control_characters(text: str) -> str:
    """Escape line breaks and control characters, so that a file name or a label stays text on one line."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def report(message: str) -> None:
    """Write one line to standard error, in place of any progress bar."""
    clear_line = "\r\x1b[K" if sys.stderr.isatty() else ""
    print(f"{clear_line}mien: {escape_control_characters(message)}", file=sys.stderr, flush=True)
