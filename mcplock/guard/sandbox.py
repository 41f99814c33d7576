"""Starts the guarded server in its sandbox, and sees to it that a person learns what it was refused."""

import re
import sys
from collections import Counter, deque
from collections.abc import Sequence

from mcplock.admission.confinement import declared_reach, runs_unconfined
from mcplock.connect.channel import Channel
from mcplock.connect.start import Proceed
from mcplock.core.escaping import command_line, visible
from mcplock.core.grants import Grants, Refusal
from mcplock.core.jsontext import JsonObject
from mcplock.core.launch import Target
from mcplock.guard.startup import GuardSetup
from mcplock.project import Project
from mcplock.sandbox import store
from mcplock.sandbox.step import confined
from mcplock.store.state import ServerState

# A model reads the notice too. This is enough for a path or a host, and too little for an instruction.
_PLAIN = r"[\w@./:~+\[\]-]{1,100}"
# The server waits for the supervisor's thread at each file, also while the rest of the guard is being loaded.
_LONGEST_TURN = 0.0002
_MOST_NOTICES = 3


class Confinement:
    def __init__(self, setup: GuardSetup, project: Project, tables: Sequence[tuple[str, Grants]]) -> None:
        self._setup, self._project, self._tables = setup, project, tables
        self._state = ServerState(project.lock_path, setup.server)
        # The server is started again when this changes.
        self.key = tuple(tables), tuple((each.egress, each.deny) for each in project.policy.layers)
        self.has_connections = any(grants.hosts or grants.sockets for _, grants in tables)
        # The sandbox's threads add to it, and must not wait for the gate.
        self.refused: deque[Refusal] = deque()
        self._known: set[Refusal] = set()
        self._notices = 0

    def step(self, target: Target, proceed: Proceed) -> Channel:
        project, server = self._project, self._setup.server
        if runs_unconfined(project.policy, server):
            warning = f"{server} runs unconfined, as your settings allow: there is no sandbox here"
            print(f"mcplock: warning: {visible(warning)}", file=sys.stderr)
            return proceed(target)
        declarations = [each for each in project.configs.declarations if each.id == server]
        reach = declared_reach(project, server, self._tables, declarations, target)
        self._known = set(store.refused(self._state, self._tables))
        sys.setswitchinterval(_LONGEST_TURN)
        return confined(reach, self.refused.append, target, proceed)

    def take(self) -> tuple[list[Refusal], str | None]:
        """Return the refusals since the last time, and a notice if one is new under these grants."""
        mask, taken = self._setup.secrets().mask, [self.refused.popleft() for _ in range(len(self.refused))]
        refusals = [each._replace(target=mask(each.target)) for each in taken]
        new = [each for each in refusals if each not in self._known]
        if not new or self._notices >= _MOST_NOTICES:
            return refusals, None
        self._notices += 1
        first = new[0] if re.fullmatch(_PLAIN, new[0].target) else new[0]._replace(target="something")
        command = command_line("sandbox", [self._setup.server], ["--user"] if self._project.user else [])
        what = f"the server `{self._setup.server}` tried to {first._replace(why='')}, and its sandbox refused"
        return refusals, f"mcplock: {what}. Ask a person to run `{command}`."

    def record(self, refusals: Sequence[Refusal]) -> JsonObject:
        """Store them for `doctor` and `sandbox`, and return the audit log's event, which has no path or host."""
        store.note(self._state, self._tables, refusals)
        counts = dict(Counter(each.kind for each in refusals))
        return {"event": "mcp_sandbox_refusal", "server": self._setup.server, "refused": counts}
