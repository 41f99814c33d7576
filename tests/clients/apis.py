"""The four model APIs, as far as the clients need them. Each reads a request as a `Turn`, and writes a reply."""

import json
from dataclasses import dataclass
from typing import NamedTuple


@dataclass
class Turn:
    """What the model was given in one request."""

    tools: dict[str, str]  # Descriptions, by the client's name for each tool.
    results: dict[str, str]  # Of all calls so far, by id.
    instructions: str  # All other text: clients put a server's instructions in the system prompt or in a message.
    body: dict

    def find(self, tool):
        """The client's name for a tool, to which it adds the server's id, or None if it is not offered."""
        prefixed = (name for name in self.tools if name.endswith((f"_{tool}", f"-{tool}")))
        return tool if tool in self.tools else next(prefixed, None)


class ToolUse(NamedTuple):
    id: str
    name: str
    arguments: dict


def text_of(content):
    if isinstance(content, list):
        return "\n".join(filter(None, map(text_of, content)))
    if isinstance(content, dict):
        return text_of(content.get("text") or content.get("content") or content.get("parts"))
    return content or ""


class Messages:
    """Anthropic's, for Claude Code."""

    def read(self, body):
        blocks = [block for message in body["messages"] for block in self._blocks(message["content"])]
        return Turn(
            {tool["name"]: tool.get("description", "") for tool in body.get("tools", ())},
            {block["tool_use_id"]: text_of(block) for block in blocks if block["type"] == "tool_result"},
            text_of([body.get("system"), *(block for block in blocks if block["type"] == "text")]),
            body,
        )

    def _blocks(self, content):
        return content if isinstance(content, list) else [{"type": "text", "text": content}]

    def events(self, reply, number):
        if isinstance(reply, ToolUse):
            block, reason = {"type": "tool_use", "id": reply.id, "name": reply.name, "input": {}}, "tool_use"
            delta = {"type": "input_json_delta", "partial_json": json.dumps(reply.arguments)}
        else:
            block, reason = {"type": "text", "text": ""}, "end_turn"
            delta = {"type": "text_delta", "text": reply}
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": "mock", "content": []}
        return [
            {"type": "message_start", "message": {**message, "usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage},
            {"type": "message_stop"},
        ]


class Responses:
    """OpenAI's, for Codex. A server's tools come in a namespace, which is joined to their names here."""

    JOIN = "._"

    def read(self, body):
        tools, namespaces = {}, []
        for tool in body.get("tools", ()):
            if tool["type"] == "namespace":
                namespaces.append(tool.get("description"))
                tools |= {tool["name"] + self.JOIN + one["name"]: one.get("description", "") for one in tool["tools"]}
            elif "name" in tool:
                tools[tool["name"]] = tool.get("description", "")
        items = body["input"]
        return Turn(
            tools,
            {item["call_id"]: text_of(item["output"]) for item in items if item.get("type") == "function_call_output"},
            text_of([body.get("instructions"), *namespaces, *items]),
            body,
        )

    def events(self, reply, number):
        if isinstance(reply, ToolUse):
            namespace, _, name = reply.name.rpartition(self.JOIN)
            item = {"type": "function_call", "call_id": reply.id, "name": name}
            item |= {"arguments": json.dumps(reply.arguments), **({"namespace": namespace} if namespace else {})}
        else:
            item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": reply}]}
        response = {"id": f"resp_{number}", "usage": {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}}
        return [
            {"type": "response.created", "response": response},
            {"type": "response.output_item.done", "item": {"id": f"item_{number}", **item}},
            {"type": "response.completed", "response": response},
        ]


class Chat:
    """OpenAI's chat completions, for OpenCode and Copilot CLI."""

    def read(self, body):
        messages = body["messages"]
        return Turn(
            {tool["function"]["name"]: tool["function"].get("description", "") for tool in body.get("tools", ())},
            {message["tool_call_id"]: text_of(message) for message in messages if message["role"] == "tool"},
            text_of([message for message in messages if message["role"] != "tool"]),
            body,
        )

    def events(self, reply, number):
        if isinstance(reply, ToolUse):
            function = {"name": reply.name, "arguments": json.dumps(reply.arguments)}
            delta = {"tool_calls": [{"index": 0, "id": reply.id, "type": "function", "function": function}]}
        else:
            delta = {"content": reply}
        reason = "tool_calls" if isinstance(reply, ToolUse) else "stop"
        choice = {"index": 0, "delta": {"role": "assistant", **delta}, "finish_reason": reason}
        return [{"id": f"chat_{number}", "object": "chat.completion.chunk", "model": "mock", "choices": [choice]}]


class Gemini:
    """Google's, for Gemini CLI."""

    def read(self, body):
        parts = [part for content in body["contents"] for part in content["parts"]]
        functions = [function for tool in body.get("tools", ()) for function in tool.get("functionDeclarations", ())]
        responses = [part["functionResponse"] for part in parts if "functionResponse" in part]
        return Turn(
            {function["name"]: function.get("description", "") for function in functions},
            {response["id"]: "\n".join(map(str, response["response"].values())) for response in responses},
            text_of([body.get("systemInstruction"), *parts]),
            body,
        )

    def events(self, reply, number):
        if isinstance(reply, ToolUse):
            part = {"functionCall": {"id": reply.id, "name": reply.name, "args": reply.arguments}}
        else:
            part = {"text": reply}
        candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
        return [{"candidates": [candidate], "usageMetadata": {"totalTokenCount": 2}}]


BY_PATH = {
    "/messages": Messages(),
    "/responses": Responses(),
    "/chat/completions": Chat(),
    ":streamGenerateContent": Gemini(),
}
