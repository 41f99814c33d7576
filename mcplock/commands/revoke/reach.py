"""What a revocation reaches besides its id: the launches, the other ids that have them, and their credentials."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from mcplock.admission.revocations import Keys, declared_keys, inspected, noted_launches, pinned_keys
from mcplock.config.clients.discovery import user_files
from mcplock.connect.http import tokens
from mcplock.core.errors import McplockError
from mcplock.core.launch import Declaration
from mcplock.core.masking import is_secret_name, secrets_in
from mcplock.project import Project, read_configs


class Known(NamedTuple):
    """What can be seen from here. A revocation holds for the project's entries and the user's own."""

    declarations: list[tuple[Declaration, Keys]]
    # From locks, guards and logins.
    remembered: list[tuple[str, Keys]]
    problems: list[McplockError]

    @property
    def launches(self) -> list[tuple[str, Keys]]:
        return [*((each.id, keys) for each, keys in self.declarations), *self.remembered]

    def keys_of(self, server: str) -> Keys:
        return frozenset().union(*(keys for each, keys in self.launches if each == server))

    def ids_with(self, keys: Keys) -> list[str]:
        return sorted({server for server, own in self.launches if own & keys})

    def covered(self, ids: Sequence[str], keys: Keys) -> list[Declaration]:
        return [each for each, own in self.declarations if not ids or each.id in ids or own & keys]


def look_around(find_project: Callable[[], Project]) -> Known:
    """Gathers the project's launches and the user's. What cannot be read is reported, and hides nothing else."""
    problems: list[McplockError] = []
    sets, remembered = [], list(noted_launches())

    @contextlib.contextmanager
    def reported() -> Iterator[None]:
        try:
            yield
        except McplockError as problem:
            problems.append(problem)

    projects = []
    for find in (find_project, lambda: Project.find(user=True)):
        with reported():
            projects.append(find())
    for project in projects:
        with reported():
            sets.append(project.configs)
        with reported():
            remembered += [(server, pinned_keys(project, pin)) for server, pin in (project.read_lock() or {}).items()]
    if not projects or not projects[-1].user:
        sets.append(read_configs(user_files()))
    declarations = {(each.path, each.line, each.id): each for configs in sets for each in configs.declarations}
    problems += [problem for configs in sets for problem in configs.problems]
    unique = {problem.message: problem for problem in problems}
    return Known([(each, declared_keys(each)) for each in declarations.values()], remembered, list(unique.values()))


def credentials_elsewhere(declaration: Declaration) -> list[str]:
    """Names the entry's credentials that mcplock does not hold."""
    if (launch := declaration.launch) is None:
        return []
    target = inspected(declaration)
    found = [f"the header `{name}`" for name in (*launch.headers, *launch.header_variables) if is_secret_name(name)]
    found += [f"the variable {name}" for name in (*launch.env, *launch.forwarded) if is_secret_name(name)]
    if launch.env_file:
        found.append("any secret in its `envFile`")
    if launch.headers_helper:
        found.append("what its header helper gives")
    if target.oauth.issuer:
        found.append("its client credentials")
    if secrets_in([], [*target.argv] or ["", target.url]).likely:
        found.append(f"any secret in its {'URL' if launch.remote else 'arguments'}")
    if launch.remote and not tokens.has_own_credentials(target):
        found.append("any login that the client itself has made")
    return found or ["any credential that it keeps itself"]
