"""Finds where searchable text starts programs, uses the network, evaluates code or loads a native binary."""

import re
from collections.abc import Iterator, Mapping

from mcplock.review.addresses import Kind, Mark
from mcplock.review.comments import Language

ABILITIES: tuple[Kind, ...] = ("programs", "network", "eval", "native")
# A first use of these is new even in a package that had another way to start programs.
PROGRAM_MODULES = ("child_process", "subprocess")

_JS_MODULES: Mapping[Kind, str] = {
    "programs": "child_process cluster execa cross-spawn shelljs zx node-pty spawn_sync process_wrap",
    "network": "net tls dns dgram http https http2 undici axios got node-fetch cross-fetch request superagent ky ws "
    "nodemailer tcp_wrap",
    "eval": "vm",
    "native": "ffi ffi-napi koffi bindings node-gyp-build",
}
_PY_MODULES: Mapping[Kind, str] = {
    "programs": "subprocess pty pexpect _posixsubprocess asyncio.subprocess anyio.run_process anyio.open_process",
    "network": "socket _socket ssl smtplib ftplib poplib imaplib telnetlib http.client urllib.request xmlrpc.client "
    "requests httpx httpcore aiohttp urllib3 websockets websocket pycurl paramiko",
    "eval": "marshal runpy",
    "native": "ctypes _ctypes cffi",
}
_OS_PROGRAMS = r"system|popen|startfile|exec[lv]p?e?|spawn[lv]p?e?|posix_spawnp?"
_OS_IMPORT = re.compile(rf"(?:os|posix|nt)\.(?:{_OS_PROGRAMS})")
_OS_CALLS = [re.compile(rf"{name}\b") for name in _OS_PROGRAMS.split("|")]


def _called(name: str) -> str:
    """A pattern for a call of a global function. It starts with the name, so that the search for it is fast."""
    return rf"{name}(?:(?<![\w$.#]{name})|(?<=globalThis\.{name})|(?<=global\.{name})|(?<=builtins\.{name}))"


_CALLS: Mapping[Language, tuple[tuple[Kind, str], ...]] = {
    "javascript": (
        ("programs", r"Bun\.spawn"),
        ("programs", r"Deno\.Command"),
        (
            "network",
            _called("fetch")
            + r"(?<!function fetch)(?<!async fetch)(?=\s*\((?!\)|\s*\w+\??: |[\w, ]{0,80}(?:= ?\{\})?\) ?\{))",
        ),
        ("network", r"""fetch(?<=\[["'`]fetch)(?=["'`]\])"""),
        ("network", r"new (?:WebSocket|XMLHttpRequest|EventSource)\b"),
        ("eval", _called("eval") + r"(?=\s*[()])"),
        ("eval", r"""eval(?<=\[["'`]eval)(?=["'`]\])"""),
        ("eval", _called("Function") + r"""(?=\s*\((?!["']return this["']\)))"""),
        ("native", r"process\.dlopen"),
        ("native", r"WebAssembly\.(?:instantiate|compile|Instance|Module)"),
    ),
    "python": (
        ("programs", r"create_subprocess_(?:exec|shell)"),
        ("programs", r"anyio\.(?:run|open)_process"),
        ("programs", r"\.subprocess_(?:exec|shell)(?=\()"),
        ("network", r"\.(?:open_connection|create_connection|urlopen)(?=\()"),
        ("eval", _called("eval") + r"(?<!def eval)(?=\s*\()"),
        ("eval", _called("exec") + r"(?<!def exec)(?=\s*\()"),
    ),
}
_PATTERNS = {language: [(kind, re.compile(each)) for kind, each in calls] for language, calls in _CALLS.items()}
# A bundler renames `require`, and `createRequire` gives one of any name.
_JS_LOADS = (
    # A minifier leaves nothing of the name, so any call counts for this one.
    re.compile(r"""\(["'`](child_process)["'`]\)"""),
    re.compile(r"""equire[\w$]{0,20}+(?:\([^()\n]{0,80}\))?\s*+\(\s*+["'`]([^"'`\s]{1,200}+)["'`]"""),
    re.compile(r"""import\s*+\(?\s*+["'`]([^"'`\s]{1,200}+)["'`]"""),
    re.compile(r"""from\s*+["']([^"'\s]{1,200}+)["']"""),
    re.compile(r"""\((?:(?<=Module\()|(?<=binding\()|(?<=_load\())["'`]([^"'`\s]{1,200}+)["'`]"""),
    re.compile(r"""(node:(?<=["'`]node:)[\w/]{1,40}+)["'`]"""),
)
_PY_IMPORT = re.compile(r"import(?<!\wimport)(?:\s*+\(([^()]{0,4000}+)\)|[ \t*]((?:[\w., \t*]|\\\r?\n){0,1000}+))")
_PY_FROM = re.compile(r"\bfrom[ \t]*([\w.]+)[\s\\]*$")
_PY_DYNAMIC = re.compile(r"""import(?:__|_module)\s*+\(\s*+(?:name ?= ?)?["']([\w.]{1,200}+)["']""")


# A string that holds the name of the module that starts programs, which may be loaded from a variable.
_NAMED: Mapping[Language, re.Pattern[str]] = {
    "javascript": re.compile(r"""child_process(?<=["'`]child_process)["'`]"""),
    "python": re.compile(r"""subprocess(?<=["']subprocess)["']"""),
}


def modules_in(text: str, language: Language) -> Iterator[tuple[int, str]]:
    """Gives the offset and name of each module that is loaded. `from a import b` loads `a.b`."""
    if language == "javascript":
        yield from ((found.start(1), found[1]) for pattern in _JS_LOADS for found in pattern.finditer(text))
    elif language == "python":
        yield from ((found.start(1), found[1]) for found in _PY_DYNAMIC.finditer(text))
        for found in _PY_IMPORT.finditer(text):
            lead = text[max(found.start() - 120, 0) : found.start()].replace("\\\n", " ").rpartition("\n")[2]
            package = _PY_FROM.search(lead)
            if package or not lead.strip() or lead.rstrip().endswith((";", ":", '"', "'")):
                for name in (found[1] or found[2] or "*").split(","):
                    if words := name.replace("\\", " ").split():
                        yield found.start(), f"{package[1]}.{words[0]}" if package else words[0]


def abilities_in(text: str, language: Language, modules: list[tuple[int, str]]) -> Iterator[Mark]:
    for offset, module in modules:
        if language == "javascript":
            names = [module.removeprefix("node:").partition("/")[0]]
            if module.endswith(".node"):
                yield Mark(offset, "native", module)
        else:
            names = [".".join(module.split(".")[:length]) for length in (1, 2)]
            if _OS_IMPORT.fullmatch(module):
                yield Mark(offset, "programs", module)
        yield from (Mark(offset, _KINDS[language][name], name) for name in names if name in _KINDS[language])
    for kind, pattern in _PATTERNS.get(language, ()):
        if found := pattern.search(text):
            yield Mark(found.start(), kind, found[0].lstrip("."))
    if language == "python":
        yield from _through_os(text, {module for _, module in modules})
    # The quotes keep a mere list of modules in the old code from excusing a load.
    if (named := _NAMED[language].search(text)) and not any(named[0][:-1] in module for _, module in modules):
        yield Mark(named.start(), "programs", f'"{named[0][:-1]}"')


def _through_os(text: str, modules: set[str]) -> Iterator[Mark]:
    """Finds a call such as `os.system`, under whatever name the module has."""
    names = "|".join({"os", "posix", "nt", *re.findall(r"os as (\w{1,40})", text)[:20]})
    owner = re.compile(rf"""(?:\b(?:{names})(?:["']\))?\.|getattr\((?:{names}), ?["'])$""")
    for found in (found for pattern in _OS_CALLS for found in pattern.finditer(text)):
        is_bare = "os.*" in modules and text.startswith("(", found.end())
        if is_bare or owner.search(text, max(found.start() - 60, 0), found.start()):
            yield Mark(found.start(), "programs", f"os.{found[0]}")


_KINDS: Mapping[Language, Mapping[str, Kind]] = {
    "javascript": {name: kind for kind, names in _JS_MODULES.items() for name in names.split()},
    "python": {name: kind for kind, names in _PY_MODULES.items() for name in names.split()},
}
