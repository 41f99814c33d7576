"""Settings, and how a project's, a user's and an administrator's combine. None can loosen another's rule.

A setting is a row of `SETTINGS`, and a field of `Settings` or `ServerSettings` that gives its value a type.
"""

import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from mcplock.core.limits import DEFAULT_TIMEOUT
from mcplock.core.patterns import host_matches, host_of

if TYPE_CHECKING:
    from mcplock.core.deny_rules import DenyRule
    from mcplock.core.grants import Grants

Layer = Literal["project", "user", "administrator"]
Requirement = Literal["guard", "release", "sandbox", "signature"]


class _ServerLayers:
    """What each settings file says about one server."""

    def __init__(self, policy: "Policy", server: str) -> None:
        self.project = policy.project.for_server(server)
        self.user = policy.user.for_server(server)
        self.every = [settings.for_server(server) for settings in policy.layers]
        self.strict = policy.strict or any(settings.is_strict(server) for settings in policy.layers)
        # Under these, a project may leave unchecked only what they do.
        self.binding = [
            settings.for_server(server)
            for settings in (*policy.narrowing, policy.user)
            if "signature" in settings.require or (settings.layer == "administrator" and settings.is_strict(server))
        ]

    def values(self, setting: "Setting") -> list[Any]:
        """The values of the files that set it."""
        return [value for each in self.every if (value := getattr(each, setting.field)) is not None]


def _strictest(layers: _ServerLayers, setting: "Setting") -> Any:
    return "strict" if layers.strict else setting.default


def _highest(layers: _ServerLayers, setting: "Setting") -> Any:
    return max(layers.values(setting), default=setting.default)


def _users_first(layers: _ServerLayers, setting: "Setting") -> Any:
    return getattr(layers.user, setting.field) or getattr(layers.project, setting.field) or setting.default


def _joined(layers: _ServerLayers, setting: "Setting") -> Any:
    return (*getattr(layers.project, setting.field), *getattr(layers.user, setting.field))


def _on_unless_refused(layers: _ServerLayers, setting: "Setting") -> Any:
    """The project or the user may turn it on, and any file may keep it off."""
    return _users_first(layers, setting) and all(layers.values(setting))


def _shortest(layers: _ServerLayers, setting: "Setting") -> Any:
    """Only the project may go above the default, which is 0 where checking is strict."""
    limits = layers.values(setting) + [getattr(each, setting.field) or 0.0 for each in layers.binding]
    if getattr(layers.project, setting.field) is None:
        limits.insert(0, 0.0 if layers.strict else setting.default)
    return min(limits)


def _within_bounds(layers: _ServerLayers, setting: "Setting") -> Any:
    """Those of the project's entries that each binding file has too."""
    bounds = [getattr(each, setting.field) for each in layers.binding]
    return tuple(entry for entry in getattr(layers.project, setting.field) if all(entry in each for each in bounds))


class Setting(NamedTuple):
    key: str
    # The name of its type in `config.settings.KINDS`.
    kind: str
    # At the top of a file, in a server's table, or in both, where the top one is for every server.
    place: Literal["top", "server", "both"]
    # Who may set it. Anyone else is pointed to the first of these.
    layers: tuple[Layer, ...] = ("project", "user", "administrator")
    # What holds if no file sets it.
    default: Any = None
    # Gives a server's value. Without it, the setting's own subject goes through the files, as `airlock.rules_for` does.
    combine: Callable[[_ServerLayers, "Setting"], Any] | None = None

    @property
    def field(self) -> str:
        return self.key.replace("-", "_")


_ROWS = (
    Setting("posture", "posture", "both", default="warn", combine=_strictest),
    Setting("timeout", "timeout", "both", ("project", "user"), default=DEFAULT_TIMEOUT, combine=_users_first),
    Setting("recheck", "seconds", "both", default=30.0, combine=_shortest),
    Setting("settle", "seconds", "both", default=0, combine=_highest),
    Setting("receipts", "switch", "both", default=False, combine=_highest),
    Setting("airlock", "switch", "both"),
    Setting("hold", "short wait", "both", default=45.0),
    Setting("max-grant", "age", "both", default=3600.0),
    Setting("release", "switch", "both", default=False, combine=_highest),
    Setting("min-age", "age", "both", default=24 * 3600.0, combine=_highest),
    Setting("configs", "paths", "top", ("project",)),
    # An administrator's `exclude` and `ignore` say what a project's may hold.
    Setting("exclude", "path patterns", "top", ("project", "administrator")),
    Setting("guard-commands", "guard commands", "top"),
    Setting("allow", "ids and rules", "top"),
    Setting("egress", "hosts", "top"),
    Setting("deny", "deny rules", "top"),
    Setting("require", "requirements", "top"),
    Setting("signers", "signers file", "top", ("administrator",)),
    Setting("audit-forward", "log target", "top", ("user", "administrator")),
    Setting("audit-socket", "socket", "top", ("user", "administrator")),
    Setting("audit-max-size", "size", "top", ("user", "administrator")),
    Setting("notify", "switch", "top", ("user",), default=True),
    Setting("unconfined", "ids", "top", ("user",)),
    Setting("sandbox", "grants", "server"),
    Setting("dynamic", "switch", "server", default=False, combine=_on_unless_refused),
    Setting("pass-env", "variables", "server", ("project", "user"), combine=_joined),
    Setting("ignore", "surface parts", "server", ("project", "administrator"), combine=_within_bounds),
    Setting("require-exempt", "exemptions", "server", ("project",)),
    Setting("airlock-always", "tools", "server"),
    Setting("airlock-exempt", "tools", "server"),
    Setting("dual-control", "tools", "server"),
)
SETTINGS = {row.key: row for row in _ROWS}


def is_rule(entry: str) -> bool:
    """Whether an entry of `allow` is meant as a rule, well formed or not. Any other entry is an id."""
    return re.match(r"(?i)\s*((npm|pypi|nuget|oci|url)\s*:|https?://)", entry) is not None


class Denial(NamedTuple):
    """Why a server may not be started or contacted."""

    kind: Literal["revoked", "allow", "egress", "deny"]
    # The settings file that says so.
    source: str = ""
    # How the server led to the host, if that is not the one in its URL.
    detour: Literal["pointed", "redirected"] | None = None
    # The entry of `deny`, and what it covers where that is not plainly the launch. Then another release may do.
    rule: str = ""
    covered: str = ""
    # What `revoke --undo` must name; none stands for `--all`. With `by_launch`, the server's own id is not among them.
    revoked_ids: tuple[str, ...] = ()
    by_launch: bool = False
    # Why no rule in `allow` matches. Empty where it is the id that is not listed.
    unmatched: str = ""

    @property
    def under_other_ids(self) -> str:
        """To follow the word "revoked"."""
        return f" (the same launch as {', '.join(f'`{each}`' for each in self.revoked_ids)})" if self.by_launch else ""

    @property
    def message(self) -> str:
        covered = f"{self.covered}, and " if self.covered else ""
        allow = f"not in `allow` in {self.source}"
        if self.unmatched:
            allow = f"no rule of `allow` in {self.source} matches, since {self.unmatched}"
        rule = {
            "revoked": f"revoked on this machine{self.under_other_ids}",
            "allow": allow,
            "egress": f"its host is not in `egress` in {self.source}",
            "deny": f"{covered}`deny` in {self.source} has `{self.rule}`",
        }[self.kind]
        return f"{self.detour} to another address; {rule}" if self.detour else rule


class ServerSettings(NamedTuple):
    """A server's table in one file, where None is unset, or what `Policy.for_server` makes of all files."""

    posture: str | None = None
    timeout: float | None = None
    recheck: float | None = None
    settle: float | None = None
    receipts: bool | None = None
    dynamic: bool | None = None
    pass_env: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    require_exempt: tuple[str, ...] = ()
    release: bool | None = None
    # In seconds.
    min_age: float | None = None
    airlock: bool | None = None
    hold: float | None = None
    # In seconds.
    max_grant: float | None = None
    airlock_always: tuple[str, ...] = ()
    airlock_exempt: tuple[str, ...] = ()
    dual_control: tuple[str, ...] = ()
    sandbox: "Grants | None" = None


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
    # The ids in `allow`. None if any id will do, as with a list that has only rules.
    allow: tuple[str, ...] | None = None
    egress: tuple[str, ...] | None = None
    defaults: ServerSettings = ServerSettings()
    servers: Mapping[str, ServerSettings] = {}
    notify: bool = SETTINGS["notify"].default
    exclude: tuple[str, ...] = ()
    guard_commands: tuple[str, ...] | None = None
    deny: tuple["DenyRule", ...] = ()
    require: tuple[Requirement, ...] = ()
    # The absolute path of an `allowed_signers` file.
    signers: str | None = None
    audit_forward: Literal["syslog"] | None = None
    audit_socket: str | None = None
    # In bytes.
    audit_max_size: int | None = None
    layer: Layer = "project"
    allow_rules: tuple["DenyRule", ...] = ()
    unconfined: tuple[str, ...] = ()

    def sandbox_of(self, server: str, same: tuple[str, ...] = ()) -> "Grants | None":
        """Find the server's sandbox table, or else that of another id with its launch."""
        table = next(filter(None, (self.for_server(each).sandbox for each in (server, *same))), None)
        return table and table._replace(variables=self.for_server(server).pass_env)

    def is_strict(self, server: str | None) -> bool:
        """Whether this file asks for strict checks. A signature is worth little if the unsigned only warns."""
        own = self.defaults if server is None else self.for_server(server)
        return own.posture == "strict" or "signature" in self.require

    def for_server(self, server: str) -> ServerSettings:
        """The server's table, filled in from the top of the file."""
        own = self.servers.get(server)
        if own is None:
            return self.defaults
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
        """Every settings file. A rule is attributed to the first that has it."""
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
    def has_allow_rules(self) -> bool:
        return any(settings.allow_rules for settings in self.layers)

    @property
    def limiting_admins(self) -> list[Settings]:
        """Those with a rule about every server, which a project must not escape by hiding a config."""
        return [
            each
            for each in self.admins
            if any((each.deny, each.allow_rules, each.require, each.is_strict(None)))
            or (each.allow, each.egress) != (None, None)
        ]

    def required_by(self, requirement: Requirement, server: str = "") -> Settings | None:
        """Find the first file that requires it. A file can exempt a server only from its own requirements."""
        asking = (settings for settings in self.layers if requirement in settings.require)
        return next((each for each in asking if requirement not in each.for_server(server).require_exempt), None)

    def declines_release(self, server: str) -> bool:
        """Whether the project says `release = false` for it, and no other file asks for one."""
        return self.project.for_server(server).release is False and not self.for_server(server).release

    def for_server(self, server: str) -> ServerSettings:
        """Combine the files' settings for a server, each as its row says."""
        layers = _ServerLayers(self, server)
        return ServerSettings(**{row.field: row.combine(layers, row) for row in _ROWS if row.combine})

    def sets_min_age(self, server: str) -> bool:
        return any(settings.for_server(server).min_age is not None for settings in self.layers)

    def denial(self, server: str, url: str | None = None) -> Denial | None:
        """Why this server may not be started or contacted, if it may not."""
        for settings in self.layers:
            if settings.allow is not None and server not in settings.allow:
                return Denial("allow", settings.source)
        return self.egress_denial(url) if url else None

    def egress_denial(self, url: str, *, is_server: bool = False) -> Denial | None:
        """Why a URL may not be contacted. `allow` is about servers, and not about where they send one to log in."""
        for settings in self.layers:
            if settings.egress is not None and not any(host_matches(host_of(url), rule) for rule in settings.egress):
                return Denial("egress", settings.source)
        denial = self.url_denial(url)
        return denial or (self.unlisted_url(url) if is_server else None)

    def unlisted_url(self, url: str) -> Denial | None:
        """Find the settings file whose `allow` has rules, and none for a server at this URL."""
        for settings in (each for each in self.layers if each.allow_rules):
            from mcplock.core.allow_rules import has_rule_for

            if not has_rule_for(settings.allow_rules, url):
                return Denial("allow", settings.source, unmatched="none has its URL's scheme, host, port and path")
        return None

    def url_denial(self, url: str) -> Denial | None:
        for settings in (each for each in self.layers if each.deny):
            from mcplock.core.deny_rules import UrlRule, index_of

            for place in sorted(index_of(settings.deny).for_url(url)):
                rule = settings.deny[place]
                if isinstance(rule, UrlRule) and rule.covers(url):
                    return Denial("deny", settings.source, rule=rule.text)
        return None
