"""Which parameters save to a file, by what a schema says of them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcplock.airlock.saving import saving_parameters, sets_any

SAVING = [
    ("filename", "Save snapshot to markdown file instead of returning it in the response."),
    ("filename", "File name to save the screenshot to. Defaults to `page-{timestamp}.png`."),
    ("filePath", "An absolute path, or one relative to the working directory, to save the trace to."),
    ("save", "Whether to save the image to disk"),
    ("path", "If given, the report is written to this path"),
    ("path", "Where to store the archive"),
    ("dir", "The folder where the PDF will be saved"),
    ("file", "Optional file to write results"),
    ("file", "Export the rows as a CSV file"),
    ("to", "Local path to download the attachment to"),
    ("target", "Output file"),
    ("fileName", "The local name for saving the fetched file"),
    *((name, "") for name in ("outputPath", "output_file", "outfile", "save_to", "saveAs", "destDir", "download_path")),
]
OTHERS = [
    ("filename", "Load code from the specified file."),
    ("filename", "Path to the storage state file to restore from."),
    ("path", "Filter cookies by path"),
    ("path", "Path of the file to download"),
    ("path", "The directory where the logs are stored"),
    ("id", "The id of a saved search. Results are sorted by path."),
    ("name", "The name of a file that was saved earlier"),
    ("output_format", "Output format: text or JSON"),
    ("tail", "If provided, returns only the last N lines of the file"),
    ("destination", "The city to travel to"),
    ("pngScale", "Export scale for PNG images"),
    ("key", "Key to store the content under"),
    ("output", "Output format. One of: json|yaml|go-template-file"),
    ("layout_path", "The layout to use"),
]


@pytest.mark.parametrize(("name", "description"), SAVING + OTHERS)
def test_what_a_parameter_says(name, description):
    found = saving_parameters({"properties": {name: {"description": description}}})
    assert found == ({name} if (name, description) in SAVING else set())


def test_it_may_be_nested_or_described_elsewhere():
    saves = {"description": "File to save it to"}
    properties = {
        "a": {"properties": {"b": saves}},
        "c": {"anyOf": [saves]},
        "d": {"$ref": "#/$defs/d"},
        "e": {"$ref": "#"},
    }
    assert saving_parameters({"properties": properties, "$defs": {"d": saves}}) == {"b", "c", "d"}


@pytest.mark.parametrize(
    ("arguments", "is_set"),
    [
        *(({"file": value}, True) for value in ("a", 0, True, [], " ")),
        *(({"file": value}, False) for value in (None, False, "")),
        ({"FILE": "a"}, True),
        ({"options": [{"file": "a"}]}, True),
        ({"other": "file"}, False),
        (None, False),
    ],
)
def test_what_sets_one(arguments, is_set):
    assert sets_any(arguments, {"file"}) == is_set


KEYS = st.sampled_from(["properties", "description", "title", "anyOf", "items", "$ref", "a"])
LEAVES = st.sampled_from([None, 1, "#", "#/a", "#/properties/a", "Save it to a file"])


@given(st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner)))
def test_nothing_beside_it_hides_one(junk):
    assert "f" in saving_parameters(
        {"a": junk, "properties": {"a": junk, "f": {"items": junk, "title": "Output file"}}}
    )
