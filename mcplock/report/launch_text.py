"""A launch as the config writes it, with secrets masked."""

import shlex
from collections.abc import Sequence

from mcplock.core.launch import Launch, split_words
from mcplock.core.masking import Secrets, masked_url, masked_words


def launch_words(launch: Launch, secrets: Secrets) -> list[str]:
    """Give the command line or the URL."""
    return [secrets.mask(word) for word in ([masked_url(launch.url)] if launch.remote else masked_words(launch.words))]


def shown_launch(words: Sequence[str]) -> str:
    return " ".join(shlex.quote(word) if not word or " " in word else word for word in words)


def variable_names(launch: Launch) -> list[str]:
    from_file = [f"all of {launch.env_file}"] if launch.env_file else []
    return [*sorted({*launch.env, *launch.forwarded, *launch.headers, *launch.header_variables}), *from_file]


def launch_facts(launch: Launch, secrets: Secrets) -> list[tuple[str, str]]:
    """Describe a launch, as labels with their texts."""
    facts = [
        ("url" if launch.remote else "runs", shown_launch(launch_words(launch, secrets))),
        ("in", masked_words(["", launch.cwd])[1] if launch.cwd else ""),
        ("sends" if launch.remote else "env", ", ".join(variable_names(launch))),
        ("helper", shown_launch(masked_words(split_words(launch.headers_helper or "")))),
    ]
    return [(label, text) for label, text in facts if text]
