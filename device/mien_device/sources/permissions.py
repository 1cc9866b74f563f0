"""Explaining why a device cannot be opened."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path


def diagnose_permissions(nodes: Iterable[Path]) -> str | None:
    """Return a message that names the first inaccessible node and the group that grants access, or None."""
    node = next((node for node in nodes if node.exists() and not os.access(node, os.R_OK | os.W_OK)), None)
    if node is None:
        return None
    status = node.stat()
    if status.st_gid == 0 or not status.st_mode & stat.S_IWGRP:
        remedy = (
            'give it to the group video with a udev rule (GROUP="video", MODE="0660"), and join that group'
        )
    else:
        remedy = f"run: sudo usermod -aG {_get_group_name(node)} $USER, and log in again"
    return f"no permission to use {node}; {remedy}"


def _get_group_name(node: Path) -> str:
    try:
        return node.group()
    except KeyError:  # a container does not know its host's groups by name
        return str(node.stat().st_gid)
