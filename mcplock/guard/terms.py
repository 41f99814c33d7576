"""The terms on which the guarded server runs: admission's answer, and what the session must remember beside it."""

import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from mcplock.admission.candidate import Candidate
from mcplock.admission.decision import despite_fault, expectation_for
from mcplock.admission.revocations import Keys, note_launch, read_revocations, running_keys, target_keys
from mcplock.airlock.freeze import freeze_in_force
from mcplock.airlock.rules import AirlockRules, rules_for
from mcplock.core.errors import LockError, McplockError
from mcplock.core.jsontext import JsonObject
from mcplock.core.lock import ServerPin
from mcplock.core.policy import Denial, Policy
from mcplock.core.release import Release, Tree
from mcplock.core.verdict import Expectation
from mcplock.guard.startup import GuardSetup
from mcplock.guard.state import GuardSettings
from mcplock.project import Project
from mcplock.store.state import LastPin, ServerState
from mcplock.system.files import stamp
from mcplock.system.folders import freeze_files, look_as_guard, pointer_files, revocations_files, thaw_files

if TYPE_CHECKING:
    from mcplock.guard.release import LockedStart
    from mcplock.guard.sandbox import Confinement

# The kill switch is checked before every message; the other files at most this often.
_GAP = 0.005


class Watch:
    """Notices when the lock, the settings, a pin or the kill switch changes under a running guard."""

    def __init__(self, project: Project, state: ServerState) -> None:
        self._project, self._state = project, state
        # Which files these are is known only once the lock and the settings have been read.
        self.lock_files: list[Path] = []
        self.signers_files: list[Path] = []
        self._polled = 0.0
        self.start_over()

    def start_over(self) -> None:
        """Finds the files again, and takes them as they are now."""
        self.find_files()
        self._stamps = self._take_stamps()

    def find_files(self) -> None:
        """Finds the files again. If there are others now, the next look sees a change."""
        project, state = self._project, self._state
        self._kill_switches = [str(path) for path in revocations_files()]
        own = (*state.files("approvals"), *state.files("baselines"), *pointer_files(), *freeze_files(), *thaw_files())
        files = (project.lock_path, *own, *project.settings_files, *self.lock_files, *self.signers_files)
        self._files = [str(path) for path in files]

    def sees_change(self, now: float) -> bool:
        if now - self._polled < _GAP and self._kill_switch_stands():
            return False
        self._polled, before, self._stamps = now, self._stamps, self._take_stamps()
        return self._stamps != before

    def _kill_switch_stands(self) -> bool:
        """Asking whether an absent file has appeared costs far less than a stamp, which follows within `_GAP`."""
        for path, known in zip(self._kill_switches, self._stamps, strict=False):
            if os.access(path, os.F_OK) if known is None else stamp(path) != known:
                return False
        return True

    def _take_stamps(self) -> list[object]:
        return [stamp(path) for path in (*self._kill_switches, *self._files)]


class Terms:
    def __init__(self, setup: GuardSetup) -> None:
        """Asks admission for the first time. Raises if the guard cannot start."""
        self._setup = setup
        self._state = ServerState(setup.project.lock_path, setup.server)
        self.watch = Watch(setup.project, self._state)
        # A guard that has run a release never falls back to the launcher.
        self.locked_start: LockedStart | None = None
        self.confinement: Confinement | None = None
        self._needs_lock = setup.needs_lock
        self._decisions: object = None
        self._known_pin: ServerPin | None = None
        self._airlock = AirlockRules()
        self._last_pin = LastPin()
        self._was_listed = self._is_noted = False
        self._code_keys: dict[Release | None, JsonObject] = {}
        self.policy = Policy()
        self.settings = self._load()

    def reload(self) -> bool:
        """Asks admission again. Returns whether a person has just decided something about this server."""
        setup, decisions = self._setup, self._decisions
        try:
            look_as_guard()  # A command may have pointed to other folders.
            self.watch.start_over()
            self.settings = self._load()
        except McplockError as fault:
            if denied := despite_fault(setup.project, setup.server, self._candidate, self.settings.expectation):
                self.settings = self.settings._replace(expectation=denied, fault=None)
            else:
                self.settings = self.settings._replace(fault=fault)
        return self._decisions != decisions

    def code_keys(self) -> JsonObject:
        """Names the server's package or host, for the audit log."""
        from mcplock.admission.recording import code_keys

        release = self.locked_start.release if self.locked_start else None
        if release not in self._code_keys:  # A call may be waiting for its record.
            self._code_keys[release] = code_keys(self._setup.target, release, self._setup.secrets)
        return self._code_keys[release]

    def egress_denial(self, url: str, *, is_server: bool = False) -> Denial | None:
        """Asks the policy as it is now, since it may change during the session."""
        return self.policy.egress_denial(url, is_server=is_server)

    @property
    def _candidate(self) -> Candidate:
        running = self.locked_start.tree if self.locked_start else None
        return Candidate(self._setup.launch, self._setup.target, keys=self._all_keys, running=running)

    @cached_property
    def launch_keys(self) -> Keys:
        """What a revocation knows the launch by. Kept, since the files that it depends on may go meanwhile."""
        return target_keys(self._setup.target)

    def note_launch(self) -> None:
        """Tells `revoke` of the launch, once. Its keys are slow to make, so the client's first list goes ahead."""
        if not self._is_noted:
            self._is_noted = True
            note_launch(self._setup.server, self.launch_keys)

    def _all_keys(self) -> Keys:
        return running_keys(self._setup.project, self._setup.server, self._setup.target, self.launch_keys)

    def _load(self) -> GuardSettings:
        setup = self._setup
        project, server = setup.project._replace(), setup.server  # A copy has read nothing yet.
        undo_count = read_revocations().undo_count(server)
        if project.lock is None and self._needs_lock:
            raise LockError(f"there is no lock at {project.lock_path}", "run `mcplock pin` in the project")
        self._needs_lock = project.lock is not None
        self._watch_what_decides(project)
        expectation = expectation_for(project, server, self._candidate)
        if expectation.pin is None and self._known_pin:
            # A pin that vanishes, as on a branch switch, is nobody's decision and must not let a widening through.
            expectation = expectation._replace(baseline=self._known_pin, baseline_is_tools_only=False)
        self._known_pin = expectation.pin or self._known_pin
        self.policy, own = project.policy, project.policy.for_server(server)
        if expectation.tree and expectation.release_fit == "fits" and not expectation.bars_start(setup.launch_digest):
            self._take(expectation.tree)
        self._confine(project, expectation)
        is_listed = expectation.lists(setup.launch_digest)
        self._was_listed |= is_listed
        self._last_pin = max(self._last_pin, self._state.last_pin())
        self._decisions = (self._known_pin, self._last_pin, undo_count)
        rules = rules_for(project.policy, server, expectation.other_ids, flag=setup.airlock)
        self._airlock = self._airlock.tightened(rules)
        return GuardSettings(
            expectation,
            recheck=own.recheck or 0,
            timeout=setup.timeout or own.timeout or 0,
            receipts=bool(own.receipts),
            settle=own.settle or 0,
            airlock=self._airlock,
            frozen=freeze_in_force(),
            lifted=(undo_count, *filter(None, map(stamp, thaw_files()))),
            release=self.locked_start.release if self.locked_start else None,
            sandbox=self.confinement.key if self.confinement else None,
            is_stale=self._was_listed and expectation.pin is not None and not is_listed,
        )

    def _watch_what_decides(self, project: Project) -> None:
        """Watches them before admission reads them: it may find a fault, and a checkout may yet bring the rest."""
        watch = self.watch
        before = (watch.signers_files, watch.lock_files)
        if project.policy.required_by("signature"):
            from mcplock.signing.enrolled import signers_files

            watch.signers_files = signers_files()
        if (pin := (project.lock or {}).get(self._setup.server)) and pin.release:
            from mcplock.releases.lock_files import paths_of

            watch.lock_files = paths_of(project.lock_path, self._setup.server, pin.release)
        if (watch.signers_files, watch.lock_files) != before:
            watch.find_files()

    def _confine(self, project: Project, expectation: Expectation) -> None:
        if expectation.sandbox_tables and self._setup.target.argv and not expectation.widens_sandbox:
            from mcplock.guard.sandbox import Confinement

            confinement = Confinement(self._setup, project, expectation.sandbox_tables)
            # Without a pin, nothing says whether these grants are wider than those that it has had.
            is_decided = self.confinement is None or expectation.pin is not None or self._known_pin is None
            if is_decided and confinement.key != (self.confinement and self.confinement.key):
                self.confinement = confinement
        elif expectation.pin and not expectation.widens_sandbox:
            self.confinement = None

    def _take(self, tree: Tree) -> None:
        if self.locked_start is None or self.locked_start.release != tree.release:
            from mcplock.guard.release import LockedStart

            self.locked_start = LockedStart(self._setup, tree, notify=self.policy.user.notify)
