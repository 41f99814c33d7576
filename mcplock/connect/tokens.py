"""Whether a server has a login, answered without the second that importing the SDK takes."""

import hashlib
from pathlib import Path

import httpx2

from mcplock.connect.channel import Egress
from mcplock.core.launch import Target
from mcplock.system.folders import state_folder


def token_folder(url: str) -> Path:
    return state_folder() / "logins" / hashlib.sha256(url.encode()).hexdigest()


def has_own_credentials(target: Target) -> bool:
    return "authorization" in map(str.lower, target.headers)


def auth_for(target: Target, egress: Egress) -> httpx2.Auth | None:
    """A header in the config wins, then client credentials, then a stored login. None of them opens a browser."""
    if has_own_credentials(target) or not (target.oauth.issuer or token_folder(target.url).is_dir()):
        return None
    from mcplock.connect import oauth

    return oauth.unattended(target, egress, token_folder(target.url))
