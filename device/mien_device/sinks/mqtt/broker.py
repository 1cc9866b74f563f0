"""The URL given to `--mqtt`."""

import os
import re
import socket
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import unquote, urlsplit

from mien import InputError


@dataclass(frozen=True, slots=True)
class Broker:
    host: str
    port: int
    uses_tls: bool
    user: str | None
    password: str | None = field(repr=False)
    topic: str

    @classmethod
    def parse_url(cls, url: str) -> Self:
        """Parse `url`. Errors do not quote it, since it may contain a password."""
        try:
            parts = urlsplit(url)
            uses_tls = {"mqtt": False, "mqtts": True}[parts.scheme]
            port = parts.port or (8883 if uses_tls else 1883)
            host = (parts.hostname or "").encode("idna").decode()
        except (KeyError, ValueError):
            host = ""
        if not host:
            raise InputError("--mqtt takes mqtt://[USER[:PASSWORD]@]HOST[:PORT][/TOPIC], or mqtts:// for TLS")
        if "@" in parts.path + parts.query or "#" in url:  # part of the password was parsed as the host
            raise InputError("in the URL of --mqtt, write / ? # and @ in a password as %2F %3F %23 and %40")
        topic = unquote(parts.path).strip("/") or f"mien/{slugify(socket.gethostname())}"
        if re.search(r"[+#]|^\$", topic) or not topic.isprintable():
            raise InputError(
                f"--mqtt has the topic {topic!r}; expected printable text without +, # or a leading $"
            )
        password = unquote(parts.password) if parts.password else os.environ.get("MIEN_MQTT_PASSWORD")
        return cls(host, port, uses_tls, parts.username and unquote(parts.username), password, topic)

    def __str__(self) -> str:
        return f"the MQTT broker at {self.host}:{self.port}"


def slugify(text: str) -> str:
    """Reduce `text` to ASCII letters, digits, - and _. Non-ASCII characters become their code points."""
    return re.sub(r"[^A-Za-z0-9_-]", lambda match: "_" if match[0].isascii() else f"{ord(match[0]):x}", text)
