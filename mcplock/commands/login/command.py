import threading
from functools import partial
from pathlib import Path
from typing import NamedTuple

from mcplock.admission.candidate import Candidate, target_of
from mcplock.admission.decision import expectation_for
from mcplock.admission.revocations import note_launch, target_keys
from mcplock.commands.common import ask_input, at_terminal, project_of
from mcplock.commands.options import ProjectOptions, argument, option, switch
from mcplock.config.clients.tables import meant_in
from mcplock.core.errors import DeniedError, ServerError, UsageError
from mcplock.core.launch import Owner, Target
from mcplock.core.masking import Secrets
from mcplock.core.policy import Denial
from mcplock.project import Project
from mcplock.report.terminal import stderr, stdout
from mcplock.report.text import done, labelled
from mcplock.survey.ids import check_ids

_PATIENCE = 300.0


class Options(ProjectOptions):
    server: str = argument("ID", "The remote server.", required=True)
    no_browser: bool = switch("--no-browser", "Only print the address to open.")
    timeout: float = option("--timeout", "How long to wait for the browser (default 300).", "SECONDS", _PATIENCE)


class Remote(NamedTuple):
    target: Target
    secrets: Secrets
    denial: Denial | None
    place: str


def run(options: Options) -> int:
    """Sign in to a remote server with OAuth.

    Example: mcplock login linear
    """
    return sign_in(project_of(options), options.server, options.timeout, with_browser=not options.no_browser)


def sign_in(project: Project, server: str, timeout: float = _PATIENCE, *, with_browser: bool = True) -> int:
    """Sign in to each of a server's URLs, and return the exit code."""
    from mcplock.connect.http import oauth, tokens

    def open_url(name: str, url: str) -> None:
        import webbrowser

        stderr().show([[f"To sign in to {name}, open {url}"]])
        if with_browser:
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()

    found = remotes(project, server)
    for target, secrets, denial, place in found:
        if denial:
            stderr().show([labelled("blocked", "red", f"{server} is denied: {denial.message}")])
            return 3
        if tokens.has_own_credentials(target):
            hint = "correct that header, or remove it to use a login"
            raise UsageError(
                f"`{server}` has an Authorization header in its config, so a login would not be used", hint
            )
        name = f"{server} ({place})" if len(found) > 1 else server
        try:
            oauth.login(target, project.policy.egress_denial, partial(open_url, name), timeout)
        except ServerError as error:
            stderr().show(["  | ", secrets.mask_all(quote)] for quote in error.quoted)
            if isinstance(error, DeniedError):
                stderr().show([labelled("blocked", "red", f"{server} {error.message}")])
                return 3
            raise ServerError(f"{server} {error.message}", error.hint_for(server)) from None
        note_launch(server, target_keys(target))
    stdout().show([done(f"Signed in to {server}")])
    return 0


def remotes(project: Project, server: str) -> list[Remote]:
    """The server's distinct URLs and owners. Each has a login of its own."""
    configs = project.configs
    own = [declaration for declaration in configs.declarations if declaration.id == server]
    if not own and configs.problems:
        raise configs.problems[0]
    check_ids(project, [server])
    found: dict[tuple[str, Owner | None], Remote] = {}
    for declaration in meant_in(Path.cwd(), own):
        if declaration.launch and declaration.launch.remote:
            target, find_secrets, _ = target_of(declaration, project.policy, ask_input if at_terminal() else None)
            denial = expectation_for(project, server, Candidate.declared(declaration)._replace(target=target)).denial
            found.setdefault((target.url, target.owner), Remote(target, find_secrets(), denial, declaration.place))
    if not found:
        raise own[0].problem or UsageError(f"`{server}` is a local command", "only remote servers have logins")
    return list(found.values())
