"""Number formatting for terminal output."""


def format_count(number: int, noun: str) -> str:
    """Return `number` followed by `noun`, in the plural unless `number` is 1."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_clock(time_s: float) -> str:
    """Return `time_s` as M:SS, or as H:MM:SS from one hour."""
    minutes, seconds = divmod(round(time_s), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes}:{seconds:02}"
