"""Settings, and how the project's and the user's combine. The user's can only narrow the project's."""

from collections.abc import Mapping
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from mcplock.core.limits import DEFAULT_TIMEOUT

DEFAULT_RECHECK = 30.0
DEFAULT_MIN_AGE = 24 * 3600.0


class Denial(NamedTuple):
    """Why a server may not be started or contacted."""

    kind: Literal["revoked", "allow", "egress"]
    # The settings file that says so.
    source: str = ""
    # How the server led to the host, if that is not the one in its URL.
    detour: Literal["pointed", "redirected"] | None = None

    @property
    def message(self) -> str:
        rule = {
            "revoked": "revoked on this machine",
            "allow": f"not in `allow` in {self.source}",
            "egress": f"its host is not in `egress` in {self.source}",
        }[self.kind]
        return f"{self.detour} to another address; {rule}" if self.detour else rule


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

    @property
    def strict_by_default(self) -> bool:
        return self.strict or "strict" in (self.project.defaults.posture, self.user.defaults.posture)

    @property
    def limits_egress(self) -> bool:
        return any(settings.egress is not None for settings in (self.project, self.user, *self.others))

    def for_server(self, server: str) -> ServerSettings:
        project, user = self.project.for_server(server), self.user.for_server(server)
        for other in self.others:
            user = _narrowed(user, other.for_server(server))
        strict = self.strict or "strict" in (project.posture, user.posture)
        usual_recheck = 0.0 if strict else DEFAULT_RECHECK
        recheck = usual_recheck if project.recheck is None else project.recheck
        every = (project, user, *(other.for_server(server) for other in self.others))
        return ServerSettings(
            posture="strict" if strict else "warn",
            timeout=user.timeout or project.timeout or DEFAULT_TIMEOUT,
            recheck=recheck if user.recheck is None else min(recheck, user.recheck),
            settle=max(project.settle or 0, user.settle or 0),
            receipts=bool(project.receipts or user.receipts),
            dynamic=bool(project.dynamic or user.dynamic) and False not in (project.dynamic, user.dynamic),
            pass_env=(*project.pass_env, *user.pass_env),
            ignore=project.ignore,
            release=any(each.release for each in every),
            min_age=max((each.min_age for each in every if each.min_age is not None), default=DEFAULT_MIN_AGE),
        )

    def denial(self, server: str, url: str | None = None) -> Denial | None:
        """Why this server may not be started or contacted, if it may not."""
        for settings in (self.project, self.user, *self.others):
            if settings.allow is not None and server not in settings.allow:
                return Denial("allow", settings.source)
        return self.egress_denial(host_of(url)) if url else None

    def egress_denial(self, host: str) -> Denial | None:
        for settings in (self.project, self.user, *self.others):
            if settings.egress is not None and not any(_host_matches(host, rule) for rule in settings.egress):
                return Denial("egress", settings.source)
        return None


def _narrowed(own: ServerSettings, other: ServerSettings) -> ServerSettings:
    return own._replace(
        posture="strict" if other.posture == "strict" else own.posture,
        recheck=min((each for each in (own.recheck, other.recheck) if each is not None), default=None),
        receipts=own.receipts or other.receipts,
        dynamic=False if other.dynamic is False else own.dynamic,
    )


def host_of(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def _host_matches(host: str, rule: str) -> bool:
    host, rule = _normal(host), _normal(rule)
    return rule == "*" or host == rule or (rule.startswith("*.") and host.endswith(rule[1:]))


def _normal(host: str) -> str:
    host = host.lower().strip("[]").rstrip(".")
    try:
        return host if host.isascii() else host.encode("idna").decode()
    except UnicodeError:
        return host
