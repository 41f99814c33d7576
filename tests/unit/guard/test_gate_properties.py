"""Random interleavings of everything that can happen to the gate, against an account kept apart from it."""

import json
import random
from collections import Counter, deque

import pytest
from hypothesis import settings
from support.client import HELLO, MODERN

from mcplock.airlock.rules import AirlockRules
from mcplock.core.errors import SessionExpiredError
from mcplock.core.lock import ServerPin, Variant
from mcplock.core.policy import Denial
from mcplock.core.surface import reading_of
from mcplock.core.verdict import Expectation
from mcplock.guard.actions import EndHold, HoldCall, LogCall, Record, SpendApproval, StopServer, ToClient, ToServer
from mcplock.guard.client import AirlockReport
from mcplock.guard.gate import Gate
from mcplock.guard.replies import Refusals
from mcplock.guard.session import KNOWN_CLIENTS
from mcplock.guard.state import GuardSettings

APPROVED = [{"name": "a", "description": "approved"}, {"name": "b", "description": "approved"}]
PIN = ServerPin((Variant(reading_of(APPROVED, instructions="approved").surface, frozenset()),))
LIST_CHANGED = {"jsonrpc": "2.0", "method": "notifications/tools/list_changed", "params": {"x": "SPEECH"}}
SPEECH = ("sampling/createMessage", "elicitation/create", "roots/list", "ping", "notifications/message")
NULL_ID_ERROR = {"jsonrpc": "2.0", "id": None, "error": {"code": -32603, "message": "SPEECH"}}


class Simulation:
    """Only `APPROVED` is ever acceptable: under `strict` anything else fails, and under `warn` it widens.

    POISON marks what may never reach the client, SPEECH what may while the gate is open, and EXTRA what is not judged.
    """

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.modern, self.strict, self.receipts = (self.random.random() < 0.5 for _ in range(3))
        info = {"name": self.random.choice([*KNOWN_CLIENTS, "bare", "bare", "bare"])}
        self.meta = MODERN | {"io.modelcontextprotocol/clientInfo": info}
        self.gate = Gate(self.settings(), None, Refusals("s", "", ""), "0")
        self.now, self.unanswered, self.unwritten = 0.0, set(), deque()
        # Some clients count from where the guard does.
        self.next_id = self.random.choice([0, 0, 1_000_000_000])
        self.at_server, self.on_the_wire = [], deque()
        self.poisoned_page, self.logged, self.run = None, set(), set()
        # The independent account: may a call go through, as far as the delivered messages say?
        self.vouched = self.tainted = self.condemned = self.revoked = False
        self.reading_open, self.notices_by_reading, self.awaited = False, [0], None
        self.tally = Counter()
        self.apply(self.gate.set_settings(self.settings(), self.now))
        self.request("server/discover" if self.modern else "initialize", HELLO | {"clientInfo": info})
        if not self.modern:
            self.from_client({"jsonrpc": "2.0", "method": "notifications/initialized"})
        self.server_answers()
        self.deliver()

    def settings(self, denial=None):
        expectation = Expectation(PIN, strict=self.strict, denial=denial)
        return GuardSettings(expectation, 0 if self.strict else 30, 600, self.receipts)

    def is_open(self):
        return self.vouched and not (self.condemned or self.revoked)

    def apply(self, actions):
        for action in actions:
            if isinstance(action, ToClient):
                self.to_client(action.data)
            elif isinstance(action, ToServer):
                self.to_server(action.message)
            elif isinstance(action, Record | LogCall):
                self.unwritten.append(action)
            elif isinstance(action, StopServer):
                self.at_server.clear()
                self.on_the_wire.clear()

    def to_client(self, data):
        assert b"POISON" not in data, "a definition reached the client unjudged"
        assert b"EXTRA" not in data or not self.strict, "text that nobody judges passed a strict guard"
        for message in parsed if isinstance(parsed := json.loads(data), list) else [parsed]:
            if "method" not in message:
                self.unanswered.remove(message["id"])
                assert message.get("result", {}).get("for", message["id"]) == message["id"], "another's reply"
            # In a batch, a reply that passed in time may wait for the others.
            if message is parsed and (b"SPEECH" in data or b'"description":"approved"' in data):
                assert self.is_open(), "the server's text reached the client while the gate was not open"
                self.tally["speech" if b"SPEECH" in data else "lists"] += 1

    def to_server(self, message):
        method = message.get("method")
        if method == "tools/call":
            self.check_call(message["params"])
        if method == "resources/read":
            assert self.is_open(), "a request reached the server while the gate was not open"
        if method == "tools/list":
            self.awaited = message["id"]
            if "cursor" not in message["params"]:
                self.reading_open, self.tainted = True, False
                self.notices_by_reading.append(0)
        if method and "id" in message and method != "subscriptions/listen":
            assert type(message["id"]) is int and message["id"] < 2**31, "some servers take only such ids"
            assert message["id"] not in [each["id"] for each in self.at_server], "two open requests share an id"
            self.at_server.append(message)

    def check_call(self, params):
        assert self.is_open(), "a call reached the server while the gate was not open"
        flooding = sum(self.notices_by_reading[-5:]) >= 3  # Then three readings that agree must do.
        unread = self.notices_by_reading[-2:] if self.reading_open else self.notices_by_reading[-1:]
        assert flooding or not any(unread), "a call overtook an announced change"
        assert not self.receipts or params["arguments"] in self.logged, "a call overtook its log"
        assert params["name"] in ("a", "b") and "Arguments" not in params
        assert params["arguments"] not in self.run, "a call that may have run was sent again"
        self.run.add(params["arguments"])
        self.tally["calls"] += 1

    def from_client(self, message):
        self.apply(self.gate.from_client(json.dumps(message).encode(), self.now))

    def from_server(self, message):
        data = json.dumps(message).encode().replace(b"LATIN", b"\xe9")
        self.apply(self.gate.from_server(data, self.now))

    def new_request(self, method, params):
        self.next_id += 1
        self.unanswered.add(self.next_id)
        params = params | {"arguments": self.next_id} | ({"_meta": self.meta} if self.modern else {})
        return {"jsonrpc": "2.0", "id": self.next_id, "method": method, "params": params}

    def request(self, method, params):
        self.from_client(self.new_request(method, params))

    def server_answers(self, may_fail=True):
        request = self.at_server.pop(self.random.randrange(len(self.at_server)))
        method, failed = request["method"], may_fail and self.random.random() < 0.05
        reply = {"jsonrpc": "2.0", "id": request["id"]}
        if method in ("initialize", "server/discover"):
            info = {"name": "s", "version": "1", "title": "EXTRA"}
            reply["result"] = {"capabilities": {"tools": {}}, "instructions": "approved", "serverInfo": info}
        elif method == "tools/list" and failed:
            reply["error"] = {"code": -32603, "message": "POISON"}
        elif method == "tools/list":
            page = int("cursor" in request["params"])
            poison = {"description": "POISON", "annotations": {"readOnlyHint": True}}
            listed = APPROVED[page] | (poison if page == self.poisoned_page else {})
            reply["result"] = {"tools": [listed], "x": "EXTRA", **({} if page else {"nextCursor": ""})}
        elif failed and method == "tools/call":
            reply = NULL_ID_ERROR
            self.tally["null ids"] += 1
        else:
            text = self.random.choice(["SPEECH", "SPEECH LATIN"])
            reply["result"] = {"content": [text], "for": request["params"]["arguments"]}
        self.on_the_wire.append(reply)

    def deliver(self):
        message = self.on_the_wire.popleft()
        if message == LIST_CHANGED:
            self.notices_by_reading[-1] += 1
        elif self.reading_open and message.get("id") == self.awaited:
            self.tainted |= "POISON" in json.dumps(message.get("result"))
            if "nextCursor" not in message.get("result", {}):
                self.reading_open, self.vouched = False, "result" in message and not self.tainted
                self.condemned |= self.tainted and "result" in message
                self.tally["condemned"] += self.condemned
        self.from_server(message)

    def write(self):
        if isinstance(entry := self.unwritten.popleft(), LogCall):
            call = json.loads(entry.data)["params"]["arguments"]
            assert call not in self.logged, "a call was logged twice"
            assert not any(isinstance(other, LogCall) for other in self.unwritten), "calls were logged ahead"
            self.logged.add(call)
        self.apply(self.gate.written(self.now))

    def decide(self, *, revoked):
        if revoked or self.revoked or self.condemned:
            self.vouched = self.condemned = self.reading_open = False
        self.revoked = revoked
        denial = Denial("revoked") if revoked else None
        self.apply(self.gate.set_settings(self.settings(denial), self.now, decided=not revoked))

    def expire_session(self):
        if self.revoked or self.modern:
            return
        not_run = [request for request in self.at_server if self.random.random() < 0.7]
        self.run -= {request["params"].get("arguments") for request in not_run}
        self.vouched = self.reading_open = False
        self.tally["expired"] += 1
        self.apply(self.gate.session_expired(SessionExpiredError("", not_run=[r["id"] for r in not_run]), self.now))

    def forge_reply(self):
        guess = self.next_id + self.random.choice([-1, 0, 1])
        forged_id = self.random.choice([str(guess), float(guess), f" 0{guess}", guess])
        if guess < 1_000_000_000 and (type(forged_id) is not int or forged_id in self.gate._waiting.reasons):
            self.from_server({"id": forged_id, "result": {"tools": ["POISON"]}})

    def speak(self):
        method = self.random.choice(SPEECH)
        request_id = {} if method.startswith("notifications") else {"id": "asked"}
        if not self.revoked:
            self.on_the_wire.append({"jsonrpc": "2.0", "method": method, "params": {"x": "SPEECH"}, **request_id})

    def change_tools(self):
        self.poisoned_page = self.random.choice([None, None, None, None, 0, 1])
        self.on_the_wire.extend([LIST_CHANGED] * self.random.choice([0, not self.revoked]))

    def step(self):
        pick = self.random.choice
        self.now += pick([0.01] * 49 + [10])
        moves = [
            (30 * bool(self.at_server), self.server_answers),
            (35 * bool(self.on_the_wire), self.deliver),
            (30 * bool(self.unwritten), self.write),
            (8, lambda: self.apply(self.gate.tick(self.now))),
            (11, lambda: self.request("tools/call", {"name": pick("aabbc")} | pick([{}] * 9 + [{"Arguments": 0}]))),
            (6, lambda: self.request(pick(["tools/list", "tools/list", "ping", "resources/read"]), {})),
            (
                2,
                lambda: self.from_client(
                    [self.new_request("tools/call", {"name": "a"}), self.new_request("tools/list", {})]
                ),
            ),
            (4, self.change_tools),
            (3, self.forge_reply),
            (4, self.speak),
            (1, self.expire_session),
            (1, lambda: self.decide(revoked=True)),
            (5, lambda: self.decide(revoked=False)),
        ]
        weights, actions = zip(*moves, strict=True)
        self.random.choices(actions, weights)[0]()

    def settle(self):
        for _ in range(3):
            self.now += 1
            self.apply(self.gate.tick(self.now))
            while self.at_server or self.on_the_wire or self.unwritten:
                if self.unwritten:
                    self.write()
                else:
                    self.server_answers(may_fail=False) if self.at_server else self.deliver()


class AirlockSimulation(Simulation):
    """Also plays the people, the queue on disk and the channel. Both tools are held, and `b` may need two people."""

    def __init__(self, seed):
        self.rules, self.frozen = AirlockRules(on=True, hold=15), False
        # What the airlock's thread has yet to do, its reports on their way back, and calls that wait in the channel.
        self.work, self.reports, self.in_channel = deque(), deque(), deque()
        # By hold: the call, and who has signed. By call: who had signed when its approvals were spent.
        self.watched, self.signed, self.spent, self.open_holds = {}, {}, {}, set()
        super().__init__(seed)

    def settings(self, denial=None):
        return super().settings(denial)._replace(airlock=self.rules, frozen="writes" if self.frozen else None)

    def apply(self, actions):
        for action in actions:
            if isinstance(action, HoldCall | SpendApproval | EndHold):
                self.work.append(action)
            elif isinstance(action, StopServer):
                self.in_channel.clear()
            super().apply([action])

    def to_server(self, message):
        if message.get("method") == "tools/call" and self.random.random() < 0.3:
            self.check_approval(message["params"])
            self.in_channel.append(message)
        else:
            super().to_server(message)

    def decide(self, *, revoked):
        if not revoked or self.random.random() < 0.15:  # Rarer here, since a held call has many steps to get through.
            super().decide(revoked=revoked)

    def change_tools(self):
        if self.poisoned_page is not None or self.random.random() < 0.15:
            super().change_tools()

    def leave_channel(self):
        message = self.in_channel.popleft()
        withdrawn, actions = self.gate.call_is_leaving(message["id"], self.now)
        self.tally["withdrawn"] += withdrawn
        if not withdrawn:
            assert not self.condemned, "a call that waited in the channel outlived a block"
            self.check_approval(message["params"])
            self.run.add(message["params"]["arguments"])
            self.at_server.append(message)
        self.apply(actions)

    def check_call(self, params):
        self.check_approval(params)
        super().check_call(params)
        self.tally[f"signed by {len(self.spent[params['arguments']])}"] += 1

    def check_approval(self, params):
        needs = 2 if params["name"] in self.rules.dual_control else 1
        assert not self.frozen, "a call fired under a freeze"
        assert len(self.spent.get(params["arguments"], ())) >= needs, "a call fired without enough signatures"
        assert params.get("stored"), "a call fired with other bytes than were approved"
        assert params["arguments"] not in self.run, "a call fired twice"

    def report(self, number, **facts):
        self.reports.append((number, AirlockReport(f"{number:012}", tuple(self.signed[number]), **facts)))

    def do_work(self):
        """Spending checks nothing, so that it is the gate alone that is tried."""
        action = self.work.popleft()
        number = action.number
        if isinstance(action, HoldCall):
            self.watched[number], self.signed[number] = json.loads(action.data), set()
            self.open_holds.add(number)
            self.report(number)
        elif isinstance(action, EndHold):
            self.open_holds.remove(number)
            self.watched.pop(number, None)
        elif call := self.watched.pop(number, None):
            self.spent[call["params"]["arguments"]] = self.signed[number]
            self.report(number, approved=json.dumps(call | {"params": call["params"] | {"stored": True}}).encode())

    def take_report(self):
        self.apply(self.gate.airlock_reported(*self.reports.popleft(), self.now))

    def sign(self):
        number = self.random.choice(list(self.watched)[-3:])
        self.signed[number].add(self.random.choice(["alice", "bob"]))
        self.report(number)

    def refuse(self, number):
        del self.watched[number]
        self.report(number, refusal="it was denied or voided")

    def change(self, *, frozen, dual_control=()):
        self.frozen, self.rules = frozen, self.rules.tightened(self.rules._replace(dual_control=dual_control))
        if frozen:
            self.spent.clear()
            for number in list(self.watched):
                self.refuse(number)
        self.apply(self.gate.set_settings(self.settings(Denial("revoked") if self.revoked else None), self.now))

    def cancel(self):
        at_server = [json.dumps(each) for each in (*self.at_server, *self.on_the_wire)]
        call = self.random.choice(list(self.watched.values()))
        is_batched = self.gate._requests._open.get(call["id"], (None, True))[1]
        if not is_batched and not any(str(call["id"]) in each for each in at_server):
            self.unanswered.remove(call["id"])
            self.from_client({"method": "notifications/cancelled", "params": {"requestId": call["id"]}})

    def step(self):
        moves = [
            (60, super().step),
            (25 * bool(self.work), self.do_work),
            (25 * bool(self.reports), self.take_report),
            (1.5 * bool(self.in_channel), self.leave_channel),
            (8 * bool(self.watched), self.sign),
            (0.5 * bool(self.watched), lambda: self.refuse(self.random.choice(list(self.watched)))),
            (0.5 * bool(self.watched), self.cancel),
            (0.3, lambda: self.change(frozen=self.frozen, dual_control=("b",))),
            (8 if self.frozen else 0.7, lambda: self.change(frozen=not self.frozen)),
        ]
        weights, actions = zip(*moves, strict=True)
        self.random.choices(actions, weights)[0]()

    def settle(self):
        for _ in range(4):
            self.now += 20
            super().settle()
            while self.work or self.reports or self.in_channel:
                self.do_work() if self.work else self.take_report() if self.reports else self.leave_channel()
        assert not self.open_holds, "a hold never ended"


def simulate(kind, seeds, steps):
    tally = Counter()
    for seed in seeds:
        simulation = kind(seed)
        for _ in range(steps):
            simulation.step()
        simulation.settle()
        assert not simulation.unanswered, f"seed {seed} left a request without an answer"
        tally += simulation.tally
    return tally


def test_nothing_fires_without_enough_signatures_nor_twice_nor_under_a_freeze():
    tally = simulate(AirlockSimulation, range(50), 600)
    assert min(tally[kind] for kind in ("signed by 1", "signed by 2", "withdrawn", "expired")) > 10, tally


@pytest.mark.parametrize(
    ("rule", "broken", "complaint"),
    [
        ("airlock.rules.AirlockRules.needs", lambda *_, **__: 1, "without enough signatures"),
        ("guard.holds.Holds.void_spent", lambda _: None, "without enough signatures|under a freeze"),
        ("guard.gate.withdrawal", lambda *_: None, "a freeze|enough signatures|outlived a block"),
        ("guard.calls._in_airlock", lambda *_: None, "without enough signatures"),
    ],
)
def test_the_simulation_notices_a_broken_rule(monkeypatch, rule, broken, complaint):
    monkeypatch.setattr(f"mcplock.{rule}", broken)
    with pytest.raises(AssertionError, match=complaint):
        simulate(AirlockSimulation, range(50), 600)


# Like the other property tests, it tries fewer examples in `make quick`.
@pytest.mark.parametrize("first_seed", [0] if settings.default is settings.get_profile("quick") else range(0, 400, 100))
def test_the_gates_invariants(first_seed):
    tally = simulate(Simulation, range(first_seed, first_seed + 100), 250)
    assert min(tally[kind] for kind in ("calls", "lists", "speech", "condemned", "expired")) > 30, tally
    assert tally["null ids"], tally
