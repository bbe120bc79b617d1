"""Validates evaluated Terraform blocks, and their references, against the providers' schemas.

Each cdktn package describes one provider's resources as classes, with a Config for the arguments.
"""

import json
import re
import tarfile
from collections import defaultdict
from functools import cache
from importlib.util import find_spec
from pathlib import Path

PROVIDERS = ("archive", "google", "google-beta", "time")
META_ARGUMENTS = {"count", "for_each", "lifecycle", "provider"}
PRIMITIVES = {"string": str, "number": int | float, "boolean": bool}


@cache
def read_package(provider):
    """Returns the provider's version, and the properties of each class by its short name."""
    package = find_spec(f"cdktn_provider_{provider.replace('-', '_')}").origin
    [archive] = Path(package).parent.glob("_jsii/*.tgz")
    with tarfile.open(archive) as files:
        manifest = json.load(files.extractfile("package/package.json"))
        classes = json.load(files.extractfile("package/.jsii"))["types"]
    return manifest["cdktn"]["provider"]["version"], {
        get_short_name(name): {it["name"].lower(): it for it in described.get("properties", ())}
        for name, described in classes.items()
    }


def get_short_name(name):
    return name.rpartition(".")[2].lower()


def strip_underscores(name):
    return name.replace("_", "")


def find_class(provider, mode, kind, suffix=""):
    # In google-beta, class names keep the google_ prefix.
    name = f"data_{kind}" if mode == "data" else kind.removeprefix(f"{provider}_")
    return read_package(provider)[1].get(strip_underscores(name) + suffix)


def check_blocks(blocks, text, computed_names):
    """Yields each schema error. `computed_names` are the attributes that the test injected."""
    beta = re.findall(r'resource "(\w+)" "\w+" \{\s+provider += google-beta', text)

    def get_provider(kind):
        return "google-beta" if kind in beta else kind.partition("_")[0]

    for block in blocks:
        if block.mode not in ("resource", "data"):
            continue
        provider = get_provider(block.type)
        if (arguments := find_class(provider, block.mode, block.type, "config")) is None:
            yield f"{block.address}: {provider} has no such type"
            continue
        body = {
            key: it for key, it in block.body.items() if key not in META_ARGUMENTS | computed_names
        }
        yield from check_body(provider, block.address, body, arguments)
    yield from check_references(text, get_provider)


def check_body(provider, address, body, arguments):
    given = {strip_underscores(key) for key in body}
    for key, argument in arguments.items():
        if key not in given and not argument.get("optional"):
            yield f"{address}: {argument['name']} is missing"
    for key, value in body.items():
        if strip_underscores(key) not in arguments or key != key.lower():
            yield f"{address}.{key}: no such argument"
        else:
            shape = arguments[strip_underscores(key)]["type"]
            yield from check_value(provider, f"{address}.{key}", value, shape)


def check_value(provider, address, value, shape):
    if "union" in shape:  # the other member is cdktn's placeholder for any value
        [shape] = [it for it in shape["union"]["types"] if it.get("fqn") != "cdktn.IResolvable"]
    collection = shape.get("collection", {})
    inner = collection.get("elementtype", {})
    match value:
        case {"__attribute__": reference} if not reference.startswith(("local.", "var.", "each.")):
            pass  # another resource's attribute, which check_references looks up
        case dict() if "fqn" in shape:
            arguments = read_package(provider)[1][get_short_name(shape["fqn"])]
            yield from check_body(provider, address, value, arguments)
        case dict() if "fqn" in inner:  # tfparse gives a single block without a list
            yield from check_value(provider, address, value, inner)
        case dict() if collection.get("kind") == "map":
            for key, item in value.items():
                yield from check_value(provider, f"{address}.{key}", item, inner)
        case list() if collection.get("kind") == "array":
            for item in value:
                yield from check_value(provider, address, item, inner)
        case _ if not isinstance(value, PRIMITIVES.get(shape.get("primitive"), ())):
            yield f"{address}: {value!r:.60} is not a {shape.get('primitive', 'block or list')}"


def check_references(text, get_provider):
    code = re.sub(r"(?m)^\s*(#|description|error_message).*", "", text)
    declared = defaultdict(set)
    for mode, kind, name in re.findall(r'(?m)^(resource|data) "(\w+)" "(\w+)"', code):
        declared[mode, kind].add(name)
    names = {
        "var": re.findall(r'(?m)^variable "(\w+)"', code),
        "local": re.findall(
            r"(?m)^  (\w+) +=", "".join(re.findall(r"(?ms)^locals \{.*?^\}", code))
        ),
    }
    for scope, name in re.findall(r"\b(var|local)\.(\w+)", code):
        if name not in names[scope]:
            yield f"{scope}.{name} is not declared"
    reference = r"(data\.)?\b((?:archive|google|time)_\w+)\.(\w+)(?:\[[^]]*])?(?:\.(\w+))?"
    for data, kind, name, attribute in re.findall(reference, code):
        mode = "data" if data else "resource"
        if name not in declared[mode, kind]:
            yield f"{kind}.{name} is not declared"
        elif attribute and strip_underscores(attribute) not in (
            find_class(get_provider(kind), mode, kind) or ()
        ):
            yield f"{kind}.{name} has no attribute {attribute}"
