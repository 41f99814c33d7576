"""Whether the rules in `allow` match a command line.

A launch matches only if all that it starts is known and has a rule. A flag or a launcher's variable that is not listed
here could choose other code, so it matches nothing.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from mcplock.admission.same_launch import proxied_url
from mcplock.core.allow_rules import has_rule_for, matches_name, matches_version
from mcplock.core.command_line import SHELLS, program_name, program_of, unwrap
from mcplock.core.deny_rules import DenyRule, PackageRule
from mcplock.core.launchers import LAUNCHERS, NotUnderstood, PackageLaunch, parse_all
from mcplock.core.masking import masked_package
from mcplock.core.packages import Package, normalised
from mcplock.core.release import Tree

# These change what a launcher prints, asks or caches, or choose among the releases of its registry.
_HARMLESS_FLAGS = {
    "npm": """
        -y --yes -q --quiet -s --silent -d -dd -ddd --verbose --loglevel --color --no-color --progress --no-progress
        --no-audit --no-fund --no-update-notifier --prefer-online --prefer-offline --offline --ignore-scripts --before
        --min-release-age --legacy-peer-deps --reporter --bun
    """,
    "pypi": """
        -q --quiet -v --verbose --color --no-color --no-progress -n --no-cache -U --upgrade -P --upgrade-package
        --refresh --refresh-package --reinstall --reinstall-package --isolated --offline --native-tls --system-certs
        --no-config --no-env-file --no-build --compile-bytecode --link-mode --exclude-newer --cooldown --pre
        --prerelease --resolution --managed-python --no-managed-python --no-python-downloads --python-preference
    """,
    "nuget": "-y --yes -v --verbosity --version --prerelease --allow-roll-forward --no-cache --no-http-cache",
}
_REGISTRY_FLAGS = """
    --registry --reg -i --index --index-url --default-index --extra-index-url --source --add-source
"""
# An engine has many flags, and only these run a program that is not the image's, or take images from elsewhere.
_CONTAINER_FLAGS = """
    --entrypoint --health-cmd --health-startup-cmd --init-path --init-binary --runtime --hooks-dir --conmon
    --network-cmd-path --module --config --root --imagestore --hosts-dir
"""

_LAUNCHERS_VARIABLE = {
    "npm": r"(NPM_CONFIG|PNPM|YARN|BUN|COREPACK)_.*",
    "pypi": r"(UV|PIP|PIPX)_.*",
    "nuget": r"NUGET_.*",
    "oci": r"CONTAINERS_.*",
}
_REGISTRY_VARIABLE = r".*[_:](REGISTRY|REGISTRY_SERVER|INDEX|INDEX_URL)"
_HARMLESS_VARIABLE = (
    r".*_(TOKEN|AUTH|AUTHTOKEN|USERNAME|PASSWORD|KEY|YES|LOGLEVEL|QUIET|COLOR|PROGRESS|FUND|AUDIT|UPDATE_NOTIFIER"
    r"|OFFLINE|PREFER_ONLINE|IGNORE_SCRIPTS|TIMEOUT|RETRIES|NATIVE_TLS|SYSTEM_CERTS|NO_CACHE|LINK_MODE)"
)
# A launcher and its settings are looked for in these.
_FOLDER_VARIABLE = r"PATH|HOME|USERPROFILE|(LOCAL)?APPDATA|XDG_(CONFIG|CACHE|DATA)_\w+|DOCKER_CONFIG"

# What may follow a package's name. Anything else, such as `@.`, is a path to its launcher.
_VERSIONS = {
    "npm": r"(?!\.)[\w.+*^~<>=| -]*",
    "pypi": r"|@latest|@v?\d[\w.+!-]*|[=<>~!][\w.+*,<>=~! -]*",
}
_ARCHIVE = r"(?i)\.(tgz|tar|gz|bz2|xz|zst|whl|zip)$"
_PYTHON_VERSION = r"(python|cpython|pypy)?[@<>=~\d.,-]*t?"
_RUNNERS = (*SHELLS, *LAUNCHERS, "ash", "busybox", "cmd", "powershell", "pwsh", "env", "node", "deno", "python", "pip")


class Start(NamedTuple):
    """A local server's command line, and what around it can choose the code."""

    argv: Sequence[str]
    # Those that a config or the project sets. The user's own are the machine's business.
    variables: Mapping[str, str]
    # From the project's `.npmrc`: a scope, or "" for every package, and its registry.
    npm_registries: Sequence[tuple[str, str]]
    # Whether a checkout can put a file at that path.
    in_project: Callable[[str], bool]
    # Whether a variable with that value makes a runtime load other code.
    loads_code: Callable[[str, str], bool]
    # The release that is started in the launcher's place.
    tree: Tree | None = None
    release_pending: bool = False


class Mismatch(NamedTuple):
    # Completes "no rule matches it, since".
    why: str
    # Whether locking a release, or another one, could make it match.
    needs_release: bool = False


def mismatch(rules: Sequence[DenyRule], start: Start) -> Mismatch | None:
    """Say why the rules do not match a local server. None if they do."""
    return next(_mismatches(rules, start), None)


def _mismatches(rules: Sequence[DenyRule], start: Start) -> Iterator[Mismatch]:
    while (wrapped := unwrap(start.argv)) and wrapped.is_plain:
        if _is_projects_program(start):
            break
        start = start._replace(argv=wrapped.words, variables={**start.variables, **wrapped.variables})
    launches = list(parse_all(start.argv))
    if not launches:
        yield Mismatch("it starts no package through a launcher such as npx")
    if _is_projects_program(start):
        yield Mismatch("its program is a file of the project")
    for launch in launches:
        program = launch.launcher.program
        if isinstance(launch, NotUnderstood):
            yield Mismatch(f"mcplock does not understand its {program} command")
        elif launch.start or launch.in_script:
            yield Mismatch(f"{program} is started by another program, which may do more than start it")
        else:
            yield from _of_launch(rules, launch, start)


def _is_projects_program(start: Start) -> bool:
    return re.search(r"[/\\]", start.argv[0]) is not None and start.in_project(start.argv[0])


def _of_launch(rules: Sequence[DenyRule], launch: PackageLaunch, start: Start) -> Iterator[Mismatch]:
    """What no release could mend comes first."""
    for package in launch.packages:
        if not _is_from_registry(package, launch):
            yield Mismatch("it takes a package from a path, a URL, a repository or an alias")
        elif not _naming(rules, package):
            yield Mismatch(f"it starts {_label(package)}")
    if launch.package.ecosystem == "oci":
        yield from _of_container(launch, start)
    else:
        yield from _of_flags(rules, launch)
    yield from _of_variables(rules, launch, start)
    for scope, registry in start.npm_registries if launch.package.ecosystem == "npm" else ():
        if any(each.name.startswith(scope) for each in launch.packages) and not _is_known_registry(rules, registry):
            yield Mismatch("the project's .npmrc names a registry that has no `url:` rule")
    url = proxied_url(launch.executable or launch.package.name, launch.args)
    if url and not has_rule_for(rules, url):
        yield Mismatch("it is a proxy for a URL that has no `url:` rule")
    yield from _of_executable(launch, start)
    for package in launch.packages:
        yield from _of_version(_naming(rules, package), package, start)


def _naming(rules: Sequence[DenyRule], package: Package) -> list[PackageRule]:
    return [
        rule for rule in rules if isinstance(rule, PackageRule) and matches_name(rule, package.ecosystem, package.name)
    ]


def _label(package: Package) -> str:
    return f"{package.ecosystem}:{masked_package(package.name)}"


def _is_from_registry(package: Package, launch: PackageLaunch) -> bool:
    if package.source != "registry":
        return False
    if package.ecosystem not in _VERSIONS:
        return True
    version = package.version or ""
    # Only uvx reads `@1.2` as a version, and only for the package that it runs.
    if version.startswith("@") and (launch.launcher.locked_as != "uv" or package is not launch.package):
        return False
    is_alias_or_archive = "npm:" in package.text or re.search(_ARCHIVE, package.text)
    return not is_alias_or_archive and re.fullmatch(_VERSIONS[package.ecosystem], version) is not None


def _is_known_registry(rules: Sequence[DenyRule], value: str) -> bool:
    """uv takes several addresses in one value, each perhaps after a name."""
    urls = (re.sub(r"^[\w.-]+=", "", each) for each in value.split())
    return all(has_rule_for(rules, url) for url in urls)


def _of_flags(rules: Sequence[DenyRule], launch: PackageLaunch) -> Iterator[Mismatch]:
    ecosystem, syntax = launch.package.ecosystem, launch.syntax
    harmless = {*_HARMLESS_FLAGS[ecosystem].split(), *syntax.package_flags, *syntax.extra_flags}
    for flag, value, _ in launch.options:
        is_python_version = flag in ("-p", "--python") and re.fullmatch(_PYTHON_VERSION, value or "")
        if flag in _REGISTRY_FLAGS.split():
            if not _is_known_registry(rules, value or ""):
                yield Mismatch(f"`{flag}` names a registry that has no `url:` rule")
        elif flag not in harmless and not is_python_version:
            yield Mismatch(f"`{flag}` may make {launch.launcher.program} start other code")


def _of_container(launch: PackageLaunch, start: Start) -> Iterator[Mismatch]:
    for flag, value, _ in launch.options:
        name, _, given = (value or "").partition("=")
        loads_code = flag in ("-e", "--env") and start.loads_code(name, given or start.variables.get(name, ""))
        if flag in _CONTAINER_FLAGS.split() or loads_code:
            yield Mismatch(f"`{flag}` may make {launch.launcher.program} start other code")
    if launch.args and program_of(launch.args[0]) in _RUNNERS:
        yield Mismatch(f"it runs {program_of(launch.args[0])} in place of the image's own command")


def _of_variables(rules: Sequence[DenyRule], launch: PackageLaunch, start: Start) -> Iterator[Mismatch]:
    for written, value in start.variables.items():
        name = written.upper()
        if not value:
            continue
        if re.fullmatch(_FOLDER_VARIABLE, name):
            if any(map(start.in_project, re.split(r";|(?<!\b[A-Za-z]):", value))):
                yield Mismatch(f"its `{name}` leads into the project")
        elif start.loads_code(name, value):
            yield Mismatch(f"its `{name}` loads other code")
        elif re.fullmatch(_LAUNCHERS_VARIABLE[launch.package.ecosystem], name):
            is_python_version = name == "UV_PYTHON" and re.fullmatch(_PYTHON_VERSION, value)
            if re.fullmatch(_REGISTRY_VARIABLE, name):
                if not _is_known_registry(rules, value):
                    yield Mismatch(f"its `{name}` names a registry that has no `url:` rule")
            elif not (re.fullmatch(_HARMLESS_VARIABLE, name) or is_python_version):
                yield Mismatch(f"its `{name}` may make {launch.launcher.program} start other code")


def _of_executable(launch: PackageLaunch, start: Start) -> Iterator[Mismatch]:
    """After `--package` or `--from`, a launcher runs whatever has that name, be it a shell."""
    executable = launch.executable
    if executable is None:
        return
    stranger = "the program that it runs may not be its package's"
    if program_of(executable) in _RUNNERS or not re.fullmatch(r"\w[\w.+-]*", executable):
        yield Mismatch(stranger)
    elif any(normalised(program_name(executable)) in _own_names(each) for each in launch.packages):
        return
    elif start.tree:
        if not _brings(start.tree, launch, executable):
            yield Mismatch(stranger)
    elif not start.release_pending:
        yield Mismatch(f"with no locked release {stranger}", needs_release=True)


def _own_names(package: Package) -> tuple[str, str]:
    """`@scope/name` commonly brings `name` or `scope-name`."""
    return normalised(package.name.rpartition("/")[2]), normalised(package.name.lstrip("@").replace("/", "-"))


def _brings(tree: Tree, launch: PackageLaunch, executable: str) -> bool:
    """Whether a program of the release is the launched package's. Python's files tell only what else is there."""
    if tree.release.ecosystem != "npm":
        return all(normalised(executable) != each.name for each in tree.packages)
    entries = json.loads(tree.files["package-lock.json"])["packages"]
    return any(executable in entries.get(f"node_modules/{each.name}", {}).get("bin", ()) for each in launch.packages)


def _of_version(rules: Sequence[PackageRule], package: Package, start: Start) -> Iterator[Mismatch]:
    if any(rule.version is None for rule in rules):
        return
    named, locked = _named_version(package), _locked_version(package, start.tree)
    if any(matches_version(rule, version) for rule in rules for version in (named, locked) if version):
        return
    # A tag does not say which digest it has.
    is_settled = named and (package.ecosystem != "oci" or named.startswith("sha256:"))
    if is_settled:
        yield Mismatch(f"it starts another version of {_label(package)}")
    elif locked:
        yield Mismatch(f"its release is {_label(package)} {locked}", needs_release=True)
    elif not start.release_pending:
        yield Mismatch(f"with no locked release it may be any version of {_label(package)}", needs_release=True)


def _named_version(package: Package) -> str | None:
    """An engine ignores the tag beside a digest, and so does the parser."""
    if package.ecosystem == "oci":
        return package.version or "latest"
    return package.version if package.exact else None


def _locked_version(package: Package, tree: Tree | None) -> str | None:
    if tree is None or tree.release.ecosystem != package.ecosystem:
        return None
    if package.ecosystem == "oci":
        return tree.release.tree
    if package.normal_name == tree.release.name:
        return tree.release.version
    versions = {each.version for each in tree.packages if each.name == package.normal_name}
    return versions.pop() if len(versions) == 1 else None
