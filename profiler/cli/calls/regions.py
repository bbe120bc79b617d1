"""Lists the scans of projects, region by region."""

import re
from collections.abc import Sequence
from functools import partial

import click

from profiler.cli.calls.workers import call_with_retry, map_concurrently
from profiler.cli.session import Session
from profiler.errors import PermanentError
from profiler.model.names import REGION, ProjectRegion
from profiler.model.resources import Scan

region_option = click.option(
    "--region",
    "regions",
    multiple=True,
    metavar="REGION",
    help="Search only this region. May be repeated.",
)


def list_scans_by_region(
    session: Session, regions: Sequence[str], projects: Sequence[str]
) -> tuple[dict[ProjectRegion, list[Scan]], dict[ProjectRegion, str]]:
    """Return the scans of each readable region, and the error of each unreadable one."""
    dataplex, scans, unreadable = session.cloud.dataplex, {}, {}
    for region in regions:
        if not re.fullmatch(REGION, region):
            raise PermanentError(f"{region!r:.80} is not a region, such as us-central1.")

    def list_region(scope: ProjectRegion) -> None:
        try:
            scans[scope] = dataplex.list_scans(scope)
        except PermanentError as error:
            unreadable[scope] = str(error)

    scopes = sorted(
        ProjectRegion(project, region)
        for project in projects
        for region in set(
            regions or call_with_retry(session, partial(dataplex.list_regions, project))
        )
    )
    map_concurrently(session, "Listing scans", scopes, list_region)
    if unreadable and not scans:
        raise PermanentError(unreadable[scopes[0]])
    return dict(sorted(scans.items())), dict(sorted(unreadable.items()))
