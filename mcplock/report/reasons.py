"""A row for each reason that a verdict can give: all that is said of it, in every format."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from mcplock.core.verdict import Reason


class Rule(NamedTuple):
    """A rule of code scanning. Its id is the reason, and is stable: alerts are keyed on it."""

    # Its place in SARIF's list of rules.
    number: int
    title: str
    description: str
    help: str


class Wording(NamedTuple):
    # To follow the server's name. `wording.headline` fills the fields in.
    headline: str
    # None for what `verify` never finds fault with: it passes, or only a guard or a review meets it.
    rule: Rule | None = None
    # What to do. A field is a command for the servers that have this reason.
    step: str = ""
    # For the last column of `trust`, in place of the pin's state.
    cell: str = ""
    # When `doctor` repeats what `verify` says: always, if the server has no other problem, or never, because its own
    # checks say it better.
    in_doctor: Literal["always", "if-alone", "never"] = "never"


_REVIEW = "Run `mcplock diff` to see the text, and the `mcplock pin` command that it ends with to approve it."
UNCHECKED_FILE = Rule(
    9,
    "File not checked",
    "A file declares MCP servers, and no lock covers it.",
    "Name it in the `configs` or `exclude` setting, or give its folder a lock of its own.",
)

# Steps are shown in this order.
REASONS: Mapping[Reason, Wording] = {
    "matched": Wording("matches its pin"),
    "not-read": Wording("was not read"),
    "disabled": Wording("is disabled in its config"),
    "changed": Wording(
        "changed since {since}: {changes}",
        Rule(
            1, "Surface changed", "A tool, prompt, template, instruction or sandbox is not as it was pinned.", _REVIEW
        ),
        step="see what changed with `{diff}`",
    ),
    # These three come with changes, and so with the step of `changed`.
    "widened": Wording(
        "widened {widened} since {since}",
        Rule(
            0,
            "Tool widened",
            "A tool's hints or a skill now let some client run a tool without asking, or a sandbox grants more.",
            _REVIEW,
        ),
        cell="widened",
    ),
    "missing-tools": Wording("offers fewer tools than are pinned: {changes}"),
    "rewritten": Wording("rewrote a tool during the session"),
    "unpinned": Wording(
        "is not pinned{baseline}",
        Rule(
            2,
            "Server not pinned",
            "A configured server is not in the lock.",
            "Run `mcplock add` with its id, or `mcplock trust` and the `mcplock pin` command that it ends with.",
        ),
        step="review with `{trust}`, then run the command that it ends with",
    ),
    # It takes the step of `changed`, or of `unsigned` where a signature is required.
    "new-launch": Wording(
        "is started or reached in a way that the lock does not list",
        Rule(
            3,
            "Launch not pinned",
            "A server is started or reached in a way that the lock does not list.",
            _REVIEW,
        ),
        cell="new launch",
    ),
    "new-release": Wording(
        "would get another release than the lock holds",
        step="review the new release with `{diff_package}`",
        cell="new release",
    ),
    "unsigned": Wording(
        "{unmet}",
        Rule(
            13,
            "Pin not signed",
            "The settings require a signature, and no enrolled signer has signed this entry of the lock.",
            "Have a signer run `mcplock diff`, and the `mcplock pin` command that it ends with.",
        ),
        step="a signer reviews with `{diff}`, then runs the command that it ends with",
        cell="unsigned",
    ),
    "unlocked": Wording(
        "{unmet}",
        Rule(
            14,
            "Release not locked",
            "The settings require a locked release, and this server starts a package without one.",
            "Run `mcplock diff --release`, and the `mcplock pin` command that it ends with.",
        ),
        step="review the code to lock with `{diff_release}`; if that finds no release to lock, the launch must change",
        cell="unlocked",
    ),
    "unwrapped": Wording(
        "{unmet}",
        Rule(
            15,
            "Server not wrapped",
            "The settings require the guard, and a client starts this server without one that can be relied on.",
            "Run `mcplock wrap` and commit the config, or remove the variable that is named.",
        ),
        step="run `{wrap}`",
        cell="unwrapped",
    ),
    "unconfined": Wording(
        "{unmet}",
        Rule(
            16,
            "Server not confined",
            "The settings require a sandbox, and this local server has no table for one.",
            "Run `mcplock sandbox` with its id, and the `mcplock pin` command that it ends with.",
        ),
        step="draft its grants with `{sandbox}`, then run the command that it ends with",
        cell="unconfined",
    ),
    "unlisted-guard": Wording(
        "{gap}",
        Rule(
            11,
            "Guard command not listed",
            "A client starts the guard with a command that could run any code.",
            "Review the command, then add it to the `guard-commands` setting.",
        ),
        cell="unlisted guard",
    ),
    "unenforced": Wording(
        "{gap}",
        Rule(
            12,
            "Protection not in force",
            "A locked release, a sandbox, the airlock or a server's settings do not act on what its client starts.",
            "Run `mcplock wrap` and commit the config, or correct the variable or setting that is named.",
        ),
        step="run `{wrap}`, so that the guard {effect}",
        cell="unenforced",
    ),
    "unconfigured": Wording(
        "is in the lock but in no config",
        Rule(
            4,
            "Entry without a server",
            "The lock has an entry that no config names.",
            "Run `mcplock remove` with its id.",
        ),
        step="to drop its pin, release and settings, run `{remove}`",
        cell="no config",
        in_doctor="always",
    ),
    "shadowed": Wording(
        "is shadowed: {shadows}",
        Rule(
            7,
            "Server shadowed",
            "On this machine, a client starts something else under a server's id.",
            "Remove or rename the other declaration.",
        ),
        step="remove or rename the other declaration, so that the client starts what was checked",
        cell="shadowed",
        in_doctor="if-alone",
    ),
    "unchecked-override": Wording(
        "was not checked: it is declared elsewhere, and this entry sets {loosening}",
        Rule(
            10,
            "Unchecked server loosened",
            "An entry can switch on or loosen a server that is declared outside the project.",
            "Declare the whole server in the project and pin it, or remove those keys.",
        ),
        step="declare the whole server in the project and pin it, or move those keys to your own config",
        cell="not checked",
        in_doctor="always",
    ),
    "doubtfully-disabled": Wording(
        "was not checked: it is marked as disabled in a way that its client may not obey",
        Rule(
            6,
            "Server may not be disabled",
            "An entry is switched off by a key that its client may not obey.",
            "Remove the entry or the key.",
        ),
        step="remove the entry, or remove the key so that the server is checked",
    ),
    "unreadable": Wording(
        "could not be checked: {error}",
        Rule(
            8,
            "Not checked",
            "A server, config, setting or the lock could not be read.",
            "Run `mcplock verify` to see the cause.",
        ),
        cell="error",
    ),
    "denied": Wording(
        "is denied: {denial}",
        Rule(
            5,
            "Server denied",
            "Policy excludes a configured server, or it was revoked.",
            "Remove it from the config, or have the policy changed.",
        ),
        step="remove a denied server from the config, or have the policy changed",
        cell="-",
    ),
}
