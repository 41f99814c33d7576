"""What is stored of a held call, what counts as its repeat, and the request that names it."""

import json

import pytest
from support.signatures import REQUEST

from mcplock.airlock.payload import (
    MAX_PAYLOAD,
    next_round,
    params_in,
    params_to_hold,
    payload_file,
    repeat_key,
    request_with,
)
from mcplock.airlock.request import ApprovalRequest, HeldCall
from mcplock.core.digests import digest_bytes
from mcplock.core.errors import AirlockError


def call(arguments="{}", more="", request_id="1"):
    params = f'{{"name":"t","arguments":{arguments}{more}}}'
    return f'{{"jsonrpc":"2.0","id":{request_id},"method":"tools/call","params":{params}}}'.encode()


def key(*parts):
    return repeat_key(params_to_hold(call(*parts)))


@pytest.mark.parametrize(
    "arguments",
    [
        '{"n":[1.10,1e400,-0,0.1000000000000000000001,1234567890123456789012,1E+2]}',
        r'{"z":"\u202e\ud800\u0000\n","a":"1.10"}',
        '{"http_proxy":"a","HTTP_PROXY":"a"}',
        "null",
    ],
)
def test_what_is_stored_is_what_is_sent(arguments):
    stored = payload_file(params_to_hold(call(arguments)), "salt")
    assert arguments.encode() in stored
    assert request_with(params_in(stored), call('"other"', request_id="7")) == call(arguments, request_id="7")


def test_the_protocols_own_meta_is_the_waiting_requests_and_the_rest_is_the_stored_ones():
    stored = params_to_hold(call("{}", ',"_meta":{"progressToken":1,"callId":"first","vendor":1}'))
    assert stored["_meta"].keys() == {"callId", "vendor"}
    sent = json.loads(request_with(stored, call("{}", ',"_meta":{"progressToken":2,"callId":"second","vendor":2}')))
    assert sent["params"]["_meta"] == {"progressToken": 2, "callId": "first", "vendor": 1}


@pytest.mark.parametrize(
    ("one", "other", "is_repeat"),
    [
        (['{"a":1,"b":"A"}'], [r'{ "b":"\u0041", "a":1 }'], True),
        (["{}"], ["{}", ',"_meta":{"progressToken":1,"claudecode/toolUseId":"x"}'], True),
        (["{}"], ["{}", ',"_meta":{"vendor":1,"vscode.requestId":"a"}'], True),
        (["{}"], ["{}", ',"task":{}'], False),
        (['{"a":1}'], ['{"a":1.0}'], False),
        (['{"a":1}'], ['{"a":"1"}'], False),
        (['{"a":1234567890123456789}'], ['{"a":1234567890123456790}'], False),
        (['{"a":[1,2]}'], ['{"a":[2,1]}'], False),
        ([r'{"a":"\u00e9"}'], [r'{"a":"e\u0301"}'], False),
        (['{"_meta":{"progressToken":1}}'], ['{"_meta":{"progressToken":2}}'], False),
    ],
)
def test_repeats(one, other, is_repeat):
    assert (key(*one) == key(*other)) == is_repeat


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        (['{"to":1,"to":2}'], "repeated"),
        (['[{"to":1,"TO":2}]'], "only in case"),
        ([r'{"k":1,"\u212a":"1"}'], "only in case"),
        (["{}", ',"Arguments":{"a":1}'], "only in case"),
        (['{"a":NaN}'], "NaN"),
        (['{"a":-Infinity}'], "NaN"),
        (["[" * 150 + "]" * 150], "nested"),
        ([f'"{"x" * MAX_PAYLOAD}"'], "1 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_payloads_that_nobody_could_be_sure_of(parts, cause):
    with pytest.raises(AirlockError, match=cause):
        params_to_hold(call(*parts))


def test_a_further_round_may_add_only_its_answers():
    answers = ',"requestState":"s","inputResponses":{"q":1.0}'
    assert next_round(call('{"a":1}'), call('{"a":1}', answers, "2")) == call('{"a":1}', answers, "2")
    assert next_round(call('{"a":1}'), call('{"a":2}', answers)) is None
    assert next_round(call('{"a":1}'), call('{"a":1}', answers + ',"_meta":{"vendor":1}')) == call('{"a":1}', answers)


@pytest.mark.parametrize(
    "change",
    [
        *({"needs": each} for each in (0, -1, 3, True, 1.0, "1")),
        *({"launch": each} for each in ("", [], 0, "sha256:0")),
        *({"version": each} for each in (0, True, "1", None)),
        *({"expires": each} for each in ("2030-01-01T00:00:00Z", "1970-01-01T00:00:00Z", "2026-13-41T00:00:00Z", 5)),
        {"id": "../../aaaaaa"},
        {"id": "a" * 12 + "\n"},
        {"pinned": 1},
        {"tool": ["t"]},
        {"payload": None},
        {"extra": 1},
    ],
    ids=json.dumps,
)
def test_a_damaged_request(change):
    def written(members):
        return json.dumps(json.loads(REQUEST.encoded()) | members, indent=2).encode() + b"\n"

    assert ApprovalRequest.decoded(written({})) == REQUEST
    with pytest.raises(AirlockError, match="damaged"):
        ApprovalRequest.decoded(written(change))


def test_only_a_requests_very_bytes_are_read():
    data = REQUEST.encoded()
    for other in (b"", b"[]", b"\xff", data[:-1], b" " + data, data.replace(b"\n", b"\r\n"), b"[" * 100_000):
        with pytest.raises(AirlockError, match="damaged"):
            ApprovalRequest.decoded(other)
    with pytest.raises(AirlockError, match="newer"):
        ApprovalRequest.decoded(data.replace(b'"version": 1', b'"version": 3'))


def test_a_request_lasts_an_hour_and_cannot_be_dated_ahead():
    assert [REQUEST.has_expired(REQUEST.created + at) for at in (-3600, 0, 3599, 3600)] == [True, False, False, True]


def test_what_is_shown_must_be_what_the_request_names():
    def request_for(payload):
        return REQUEST._replace(payload=digest_bytes(payload), description=digest_bytes(b"Pays")).encoded()

    payload, other_tool = payload_file({"name": "t"}, "salt"), payload_file({"name": "u"}, "salt")
    assert HeldCall.checked(request_for(payload), payload, b"Pays").params == {"name": "t"}
    for named, given, description in [
        (payload, payload + b" ", b"Pays"),
        (payload, payload, b"Reads"),
        (other_tool, other_tool, b"Pays"),
        (b"[]", b"[]", b"Pays"),
    ]:
        with pytest.raises(AirlockError):
            HeldCall.checked(request_for(named), given, description)
