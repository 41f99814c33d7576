"""Settings, and how a project's, a user's and an administrator's combine. None can loosen another's rule."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from mcplock.core.deny_rules import DenyRule, UrlRule, index_of
from mcplock.core.hosts import host_matches, host_of
from mcplock.core.limits import DEFAULT_TIMEOUT

Layer = Literal["project", "user", "administrator"]
Requirement = Literal["guard", "release", "signature"]

DEFAULT_RECHECK = 30.0
DEFAULT_MIN_AGE = 24 * 3600.0


class Denial(NamedTuple):
    """Why a server may not be started or contacted."""

    kind: Literal["revoked", "allow", "egress", "deny"]
    # The settings file that says so.
    source: str = ""
    # How the server led to the host, if that is not the one in its URL.
    detour: Literal["pointed", "redirected"] | None = None
    # The entry of `deny`, and what it covers where that is not plainly the launch.
    rule: str = ""
    covered: str = ""
    # What `revoke --undo` must name; none stands for `--all`. With `by_launch`, the server's own id is not among them.
    revoked_ids: tuple[str, ...] = ()
    by_launch: bool = False

    @property
    def under_other_ids(self) -> str:
        """To follow the word "revoked"."""
        return f" (the same launch as {', '.join(f'`{each}`' for each in self.revoked_ids)})" if self.by_launch else ""

    @property
    def message(self) -> str:
        rule = {
            "revoked": f"revoked on this machine{self.under_other_ids}",
            "allow": f"not in `allow` in {self.source}",
            "egress": f"its host is not in `egress` in {self.source}",
            "deny": f"{f'{self.covered}, and ' if self.covered else ''}`deny` in {self.source} has `{self.rule}`",
        }[self.kind]
        return f"{self.detour} to another address; {rule}" if self.detour else rule


def undo_command(ids: Sequence[str], key_flags: str) -> str:
    """No ids means every server. `key_flags` is quoted already."""
    if any(server.startswith("-") for server in ids):
        return f"mcplock revoke --undo{key_flags} -- {shlex.join(ids)}"
    return f"mcplock revoke --undo {shlex.join(ids or ['--all'])}{key_flags}"


class ServerSettings(NamedTuple):
    posture: str | None = None
    timeout: float | None = None
    recheck: float | None = None
    settle: float | None = None
    receipts: bool | None = None
    dynamic: bool | None = None
    pass_env: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    release: bool | None = None
    # In seconds.
    min_age: float | None = None
    # These are combined by `airlock.rules_for`.
    airlock: bool | None = None
    hold: float | None = None
    airlock_always: tuple[str, ...] = ()
    airlock_exempt: tuple[str, ...] = ()
    dual_control: tuple[str, ...] = ()


class OtherIds(NamedTuple):
    """Ids whose tables in the settings are about a server too."""

    # It is known to have, or to have had, the launch of these.
    same: tuple[str, ...] = ()
    # No config names these, so it may be one of them. Only their rules that name tools count.
    stray: tuple[str, ...] = ()


class Settings(NamedTuple):
    """One settings file."""

    source: str = ""
    configs: tuple[str, ...] | None = None
    allow: tuple[str, ...] | None = None
    egress: tuple[str, ...] | None = None
    defaults: ServerSettings = ServerSettings()
    servers: Mapping[str, ServerSettings] = {}
    notify: bool = True
    exclude: tuple[str, ...] = ()
    guard_commands: tuple[str, ...] | None = None
    deny: tuple[DenyRule, ...] = ()
    require: tuple[Requirement, ...] = ()
    # The absolute path of an `allowed_signers` file.
    signers: str | None = None
    audit_forward: Literal["syslog"] | None = None
    audit_socket: str | None = None
    # In bytes.
    audit_max_size: int | None = None
    layer: Layer = "project"

    def is_strict(self, server: str | None) -> bool:
        """A signature would be worth little if what it does not cover went on with a warning."""
        own = self.defaults if server is None else self.for_server(server)
        return own.posture == "strict" or "signature" in self.require

    def for_server(self, server: str) -> ServerSettings:
        own = self.servers.get(server, self.defaults)
        return ServerSettings._make(
            default if value is None else value for value, default in zip(own, self.defaults, strict=True)
        )


class Policy(NamedTuple):
    project: Settings = Settings()
    user: Settings = Settings()
    strict: bool = False
    # Settings in other folders that may be this user's. They narrow, and do nothing else.
    others: tuple[Settings, ...] = ()
    # These too only narrow, and they bound what a project may leave out.
    admins: tuple[Settings, ...] = ()

    @property
    def narrowing(self) -> tuple[Settings, ...]:
        return (*self.admins, *self.others)

    @property
    def layers(self) -> tuple[Settings, ...]:
        """A rule is attributed to the first that has it."""
        return (*self.admins, self.project, self.user, *self.others)

    @property
    def strict_by_default(self) -> bool:
        return self.strict or any(each.is_strict(None) for each in (self.project, self.user, *self.admins))

    @property
    def limits_egress(self) -> bool:
        return any(settings.egress is not None for settings in self.layers)

    @property
    def denies(self) -> bool:
        return any(settings.deny for settings in self.layers)

    @property
    def limiting_admins(self) -> list[Settings]:
        """Those with a rule about every server, which a project must not escape by hiding a config."""
        return [
            each
            for each in self.admins
            if each.deny or each.require or each.is_strict(None) or (each.allow, each.egress) != (None, None)
        ]

    def required_by(self, requirement: Requirement) -> Settings | None:
        return next((settings for settings in self.layers if requirement in settings.require), None)

    def for_server(self, server: str) -> ServerSettings:
        project, user = self.project.for_server(server), self.user.for_server(server)
        every = [settings.for_server(server) for settings in self.layers]
        strict = self.strict or any(settings.is_strict(server) for settings in self.layers)
        usual_recheck = 0.0 if strict else DEFAULT_RECHECK
        rechecks = [usual_recheck if project.recheck is None else project.recheck, *(each.recheck for each in every)]
        ignore = project.ignore
        for settings in (*self.admins, self.user, *self.others):
            own = settings.for_server(server)
            if "signature" in settings.require or (settings.layer == "administrator" and settings.is_strict(server)):
                ignore = tuple(part for part in ignore if part in own.ignore)
                rechecks.append(own.recheck or 0.0)
        return ServerSettings(
            posture="strict" if strict else "warn",
            timeout=user.timeout or project.timeout or DEFAULT_TIMEOUT,
            recheck=min(each for each in rechecks if each is not None),
            settle=max(each.settle or 0 for each in every),
            receipts=any(each.receipts for each in every),
            dynamic=bool(project.dynamic or user.dynamic) and all(each.dynamic is not False for each in every),
            pass_env=(*project.pass_env, *user.pass_env),
            ignore=ignore,
            release=any(each.release for each in every),
            min_age=max((each.min_age for each in every if each.min_age is not None), default=DEFAULT_MIN_AGE),
        )

    def sets_min_age(self, server: str) -> bool:
        return any(settings.for_server(server).min_age is not None for settings in self.layers)

    def denial(self, server: str, url: str | None = None) -> Denial | None:
        """Why this server may not be started or contacted, if it may not."""
        for settings in self.layers:
            if settings.allow is not None and server not in settings.allow:
                return Denial("allow", settings.source)
        return self.egress_denial(url) if url else None

    def egress_denial(self, url: str) -> Denial | None:
        for settings in self.layers:
            if settings.egress is not None and not any(host_matches(host_of(url), rule) for rule in settings.egress):
                return Denial("egress", settings.source)
        return self.url_denial(url)

    def url_denial(self, url: str) -> Denial | None:
        for settings in (each for each in self.layers if each.deny):
            for place in sorted(index_of(settings.deny).for_url(url)):
                rule = settings.deny[place]
                if isinstance(rule, UrlRule) and rule.covers(url):
                    return Denial("deny", settings.source, rule=rule.text)
        return None
