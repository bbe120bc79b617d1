"""Resource names of repositories, transfer configs and their children, validated for URLs."""

import re

from profiler.cli.session import Session
from profiler.errors import PermanentError
from profiler.model.names import PROJECT_ID

_ID = r"[A-Za-z0-9_-][A-Za-z0-9_.-]*"


def resolve_name(session: Session, name: str, location: str | None, collection: str) -> str:
    """Return the full form of `name`, which may be an id in `location` of PROJECT_ID."""
    if "/" not in name:
        if location is None:
            raise PermanentError(f"Pass --location with {name!r:.100}, or its full resource name.")
        name = f"projects/{session.settings.project}/locations/{location}/{collection}/{name}"
    match = re.fullmatch(rf"projects/{PROJECT_ID}/locations/({_ID})/{collection}/{_ID}", name)
    if not match:
        expected = f"projects/PROJECT/locations/LOCATION/{collection}/ID"
        raise PermanentError(f"Invalid resource name {name!r:.200}: expected {expected}.")
    if location is not None and location.lower() != match[1].lower():
        raise PermanentError(f"{name} is not in the location {location!r:.100}.")
    return name


def resolve_child_name(parent: str, collection: str, name: str) -> str:
    """Return the full form of `name`: an id, or a full name with the project's id or number."""
    _, project, parent_path = parent.split("/", 2)
    match = re.fullmatch(
        rf"(?:projects/([^/]+)/{re.escape(parent_path)}/{collection}/)?({_ID})", name
    )
    projects = {project, match[1]} if match and match[1] else {project}
    if not match or (len(projects) > 1 and not any(map(str.isdecimal, projects))):
        expected = f"an id, or {parent}/{collection}/ID"
        raise PermanentError(f"Invalid resource name {name!r:.200}: expected {expected}.")
    return f"{parent}/{collection}/{match[2]}"


def get_resource_id(name: str) -> str:
    return name.rpartition("/")[2]
