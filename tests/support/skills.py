"""Skills and app pages, as keys of a scripted server's script."""

import base64
import hashlib

from support.world import PROSE, tool

SKILL, PAGE = "skill://refunds/SKILL.md", "ui://notes/card.html"
IMAGE = "skill://refunds/img/logo.png"
BODY, HTML = f"Ask for the order number. {PROSE}", f"<p>A note. {PROSE}</p>"
ALLOWING = "---\nname: refunds\nallowed-tools: Bash\n---\n"
PAGE_TYPE = "text/html;profile=mcp-app"


def content(uri, data, **more):
    body = {"text": data} if isinstance(data, str) else {"blob": base64.b64encode(data).decode()}
    return {"uri": uri, **body, **more}


def entry(uri=SKILL, files=None, **frontmatter):
    def item(file, data):
        raw = data.encode() if isinstance(data, str) else data
        return {"uri": file, "digest": f"sha256:{hashlib.sha256(raw).hexdigest()}", "size": len(raw)}

    resources = [item(*each) for each in files.items()] if files else "dynamic"
    return {"uri": uri, "frontmatter": {"name": "refunds", "description": PROSE, **frontmatter}, "resources": resources}


def offering(body=BODY, html=HTML, ui=None, **frontmatter):
    """One skill with a text and a binary file, and one page that the tool names."""
    files = {SKILL: body, IMAGE: b"\xff\xfe"}
    page = content(PAGE, html, mimeType=PAGE_TYPE, **({"_meta": {"ui": ui}} if ui else {}))
    return {
        "tools": [tool(_meta={"ui": {"resourceUri": PAGE}})],
        "skills": [entry(SKILL, files, **frontmatter)],
        "resources": {uri: [content(uri, data)] for uri, data in files.items()} | {PAGE: [page]},
    }


def serving(server, uri, *contents):
    server.set(resources=server.script["resources"] | {uri: list(contents)})
