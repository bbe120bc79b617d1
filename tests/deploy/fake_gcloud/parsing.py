"""gcloud's flag parsing and output formatting."""

import re

SWITCHES = {
    *("clear-exclusions", "clear-max-retry-attempts", "enabled", "include-children", "quiet"),
    *("no-allow-unauthenticated", "no-disabled", "public-access-prevention", "show-deleted"),
    *("to-latest", "uniform-bucket-level-access"),
}
DICT_FLAGS = ("event-filters", "headers", "labels", "set-env-vars")  # also with update-
COMMANDS = {}


class GcloudError(Exception):
    pass


def register_command(name, flags=""):
    """The last word of `name` may list several verbs, separated by |."""
    *group, verbs = name.split()

    def register(method):
        for verb in verbs.split("|"):
            COMMANDS[*group, verb] = method, {*flags.split(), "project", "quiet"}
        return method

    return register


def parse_list(text):
    """Splits at commas, or at the delimiter named by a leading ^DELIMITER^."""
    match = re.fullmatch(r"\^([^^]+)\^(.*)", text, re.DOTALL)
    delimiter, text = match.groups() if match else (",", text)
    return text.split(delimiter) if text else []


def parse_dict(text):
    pairs = [item.split("=", 1) for item in parse_list(text)]
    for pair in pairs:
        require(len(pair) == 2, f"Bad syntax for dict arg: [{pair[0]}]")
    return dict(pairs)


def parse_flags(words, known):
    flags = {}
    for word in words:
        name, equals, value = word.removeprefix("--").partition("=")
        require(name in known, f"unrecognized arguments: {word}")
        require(bool(equals) != (name in SWITCHES), f"argument --{name}: wrong number of values")
        is_dict = name.removeprefix("update-") in DICT_FLAGS
        flags[name] = flags.get(name, {}) | parse_dict(value) if is_dict else value
    return flags


def render_rows(rows, projection):
    """--format=value(...): one row a line, tab-separated, with nothing for an absent field."""
    keys = re.fullmatch(r"value\((.+)\)", projection)[1].split(",")
    return "".join("\t".join(get_field(row, key) for key in keys) + "\n" for row in rows)


def get_field(value, key):
    for part in key.split("."):
        value = value.rpartition("/")[2] if part == "basename()" else (value or {}).get(part)
    return "" if value is None else str(value)


def require(condition, error):
    if not condition:
        raise GcloudError(error)
