"""Notices when the lock, the settings, a pin or the kill switch changes under a running guard."""

import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from mcplock.check import expectation_for
from mcplock.compliance import lacking_release, target_denial
from mcplock.config.layers import administrator_settings
from mcplock.core.airlock import AirlockRules, rules_for
from mcplock.core.errors import LockError, McplockError
from mcplock.core.lock import ServerPin
from mcplock.core.policy import Denial, Policy
from mcplock.core.release import Release
from mcplock.core.verdict import Expectation
from mcplock.guard.settings import GuardSettings
from mcplock.guard.startup import GuardSetup
from mcplock.launch.revoked import Keys, revocation_of, running_keys, target_keys
from mcplock.store.freeze import is_frozen
from mcplock.store.revocations import Revocations, read_revocations
from mcplock.store.state import ServerState
from mcplock.system.files import stamp
from mcplock.system.folders import freeze_files, look_as_guard, pointer_files, revocations_files, thaw_files

if TYPE_CHECKING:
    from mcplock.guard.release import LockedStart

# The kill switch is checked before every message; the other files at most this often.
_GAP = 0.005


class Watch:
    def __init__(self, setup: GuardSetup) -> None:
        """Raises if the guard cannot start."""
        self._setup = setup
        self._state = ServerState(setup.project.lock_path, setup.server)
        self._pinned_at = ""
        # What the lock holds now, and what is run. A guard that has run a release never falls back to the launcher.
        self._in_lock: LockedStart | None = None
        self.locked_start: LockedStart | None = None
        self._native_files: list[Path] = []
        self._signers: list[Path] = []
        self._find_files()
        self._stamps = self._take_stamps()
        self._polled = 0.0
        self._needs_lock = setup.needs_lock
        self._decisions: object = None
        self._known_pin: ServerPin | None = None
        self._airlock = AirlockRules()
        self.policy = Policy()
        self.settings = self._load(read_revocations())

    def poll(self, now: float) -> tuple[GuardSettings, bool] | None:
        """New settings, and whether a person has just decided something about this server."""
        if now - self._polled < _GAP and self._kill_switch_stands():
            return None
        self._polled, stamps = now, self._take_stamps()
        if stamps == self._stamps:
            return None
        self._stamps, decisions, revocations = stamps, self._decisions, Revocations()
        try:
            look_as_guard()  # A command may have pointed to other folders.
            self._find_files()
            self._stamps = self._take_stamps()
            revocations = read_revocations()
            self.settings = self._load(revocations)
        except McplockError as fault:
            # A damaged lock or project must blunt neither the kill switch nor an administrator's ban.
            revoked = revocation_of(replace(self._setup.project), revocations, self._setup.server, self._all_keys)
            if denial := revoked or self._administrators_denial():
                self.settings = self.settings._replace(
                    expectation=self.settings.expectation._replace(denial=denial), fault=None
                )
            else:
                self.settings = self.settings._replace(fault=fault)
        return self.settings, self._decisions != decisions

    def _administrators_denial(self) -> Denial | None:
        try:
            policy = Policy(admins=administrator_settings())
        except McplockError:
            return None
        target, tree = self._setup.target, self.locked_start.tree if self.locked_start else None
        return policy.denial(self._setup.server, target.url) or target_denial(policy, target, tree)

    @cached_property
    def launch_keys(self) -> Keys:
        """Kept, since the files that they depend on may go while the server runs."""
        return target_keys(self._setup.target)

    def _all_keys(self) -> Keys:
        return running_keys(self._setup.project, self._setup.server, self._setup.target, self.launch_keys)

    def _find_files(self) -> None:
        project, state = self._setup.project, self._state
        self._kill_switches = [str(path) for path in revocations_files()]
        own = (*state.files("approvals"), *state.files("baselines"), *pointer_files(), *freeze_files(), *thaw_files())
        self._files = [
            str(path)
            for path in (project.lock_path, *own, *project.settings_files, *self._native_files, *self._signers)
        ]

    def _kill_switch_stands(self) -> bool:
        """Asking whether an absent file has appeared costs far less than a stamp, which follows within `_GAP`."""
        for path, known in zip(self._kill_switches, self._stamps, strict=False):
            if os.access(path, os.F_OK) if known is None else stamp(path) != known:
                return False
        return True

    def _take_stamps(self) -> list[object]:
        return [stamp(path) for path in (*self._kill_switches, *self._files)]

    def _load(self, revocations: Revocations) -> GuardSettings:
        setup = self._setup
        project, server = replace(setup.project), setup.server  # A copy has read no settings yet.
        lock = project.read_lock()
        if lock is None and self._needs_lock:
            raise LockError(f"there is no lock at {project.lock_path}", "run `mcplock pin` in the project")
        self._needs_lock = lock is not None
        if project.policy.required_by("signature"):
            from mcplock.airlock.enrolled import signers_files

            self._signers = signers_files()
            self._find_files()
        expectation = expectation_for(project, lock or {}, revocations, server, setup.target.url, keys=self._all_keys)
        if expectation.pin is None and self._known_pin:
            # A pin that vanishes, as on a branch switch, is nobody's decision and must not let a widening through.
            expectation = expectation._replace(baseline=self._known_pin, baseline_is_tools_only=False)
        self._known_pin = expectation.pin or self._known_pin
        self.policy, own = project.policy, project.policy.for_server(server)
        release = expectation.pin.release if expectation.pin else None
        if release and not setup.target.argv:
            expectation = expectation._replace(release_fit="remote")
        elif release and not expectation.bars_start(setup.launch_digest):
            expectation = expectation._replace(release_fit="fits" if self._take(release) else "other")
        expectation = self._held_to_rules(expectation)
        self._pinned_at = max(self._pinned_at, self._state.last_pin())
        self._decisions = (self._known_pin, self._pinned_at, revocations.undo_count(server))
        self._airlock = self._airlock.tightened(rules_for(project.policy, server, flag=setup.airlock))
        return GuardSettings(
            expectation,
            recheck=own.recheck or 0,
            timeout=setup.timeout or own.timeout or 0,
            receipts=bool(own.receipts),
            settle=own.settle or 0,
            airlock=self._airlock,
            frozen=is_frozen(),
            lifted=(revocations.undo_count(server), *filter(None, map(stamp, thaw_files()))),
            release=self.locked_start.release if self.locked_start else None,
        )

    def _held_to_rules(self, expectation: Expectation) -> Expectation:
        policy, target = self.policy, self._setup.target
        is_locked = bool(expectation.pin and expectation.pin.release) and expectation.release_fit == "fits"
        is_barred = expectation.bars_start(self._setup.launch_digest)
        tree = self.locked_start.tree if self.locked_start else None
        return expectation._replace(
            denial=expectation.denial or target_denial(policy, target, tree, certain=is_barred),
            unmet=(*expectation.unmet, *lacking_release(policy, target.argv, is_locked=is_locked)),
        )

    def _take(self, release: Release) -> bool:
        """Returns whether the guard's command is that release."""
        if self._in_lock is None or self._in_lock.release != release:
            from mcplock.guard.release import LockedStart
            from mcplock.store.native_files import paths_of

            # A checkout may bring them after the lock.
            self._native_files = paths_of(self._setup.project.lock_path, self._setup.server, release)
            self._find_files()
            self._in_lock = LockedStart(self._setup, release, notify=self.policy.user.notify)
        if self._in_lock.is_admitted:
            self.locked_start = self._in_lock
        return self._in_lock.is_admitted
