"""Access control: without a token, only loopback requests from the page's own origin are accepted."""

import ipaddress
import os
import secrets
from collections.abc import Mapping
from urllib.parse import urlsplit

from mien.errors import InputError

MIN_TOKEN_LENGTH = 12


def create_token(host: str) -> str | None:
    """Return MIEN_TOKEN if it is set, None for a loopback `host`, and otherwise a random token."""
    fixed_token = os.environ.get("MIEN_TOKEN")
    if fixed_token and not (len(fixed_token) >= MIN_TOKEN_LENGTH and fixed_token.isascii()):
        raise InputError(
            f"MIEN_TOKEN has {len(fixed_token)} characters; expected {MIN_TOKEN_LENGTH} or more, all of them ASCII"
        )
    return fixed_token or (None if _is_loopback(host) else secrets.token_urlsafe(12))


def get_rejection_reason(
    token: str | None, request_token: str | None, headers: Mapping[str, str]
) -> str | None:
    """Return the message of a 403 response, or None if the request is allowed."""
    if token is not None:
        request_token = request_token or headers.get("Authorization", "").removeprefix("Bearer ")
        is_valid = request_token.isascii() and secrets.compare_digest(request_token.encode(), token.encode())
        return None if is_valid else "This page needs its token: open the address that mien printed."
    # The Host check stops DNS rebinding; the Origin check stops cross-site forms and WebSockets.
    host = headers.get("Host", "")
    try:
        is_local = _is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        is_local = False
    if not is_local:
        return "This page answers only to localhost. To reach it by another name, set MIEN_TOKEN."
    if headers.get("Origin", f"http://{host}") != f"http://{host}":
        return "Other sites may not use this page."
    return None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
