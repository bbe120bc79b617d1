"""Lists scans for all of a process's passes, within Dataplex's read quota."""

from collections import Counter, defaultdict, deque
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from profiler.clock import Clock
from profiler.model.names import ALL_REGIONS, ProjectRegion, ScanName, TableName
from profiler.model.resources import MAX_SCANS_PER_REGION, Scan

if TYPE_CHECKING:
    from profiler.clients import CloudClients
    from profiler.clients.dataplex import ScanListing

LISTING_TTL_SECONDS = 60
MAX_MISSES = 30  # within that time; a twentieth of the read quota


class IndexedListing:
    def __init__(self, listing: ScanListing, read_at: float) -> None:
        self.read_at = read_at
        self.unreachable_regions = listing.unreachable_regions
        self.names = {scan.name for scan in listing.scans}
        self.counts_by_region = Counter(scan.name.location for scan in listing.scans)
        self.scans_by_table: defaultdict[TableName | None, list[Scan]] = defaultdict(list)
        for scan in listing.scans:
            self.scans_by_table[scan.table].append(scan)


class ScanDirectory:
    """A full listing is cached for a minute, to count a region's scans.

    If a region is full, or many tables have no scan, it also answers for tables without a scan.
    With `lists_once`, one listing of each project answers everything; that suits read-only passes.
    """

    def __init__(
        self,
        cloud: CloudClients,
        clock: Clock,
        *,
        lists_once: bool = False,
        lock: AbstractContextManager[object] | None = None,
    ) -> None:
        """With `lock`, threads that need the same listing wait for the first one's."""
        self._cloud = cloud
        self._clock = clock
        self.lists_once = lists_once
        self._lock = lock or nullcontext()
        self._listings: dict[ProjectRegion, IndexedListing] = {}
        self._miss_times = defaultdict[ProjectRegion, deque[float]](
            lambda: deque(maxlen=MAX_MISSES)
        )

    def list_scans(self, scope: ProjectRegion, table: TableName) -> tuple[list[Scan], list[str]]:
        """Return the scans of `table` in `scope`, without specs, and the unreachable regions."""
        if self.lists_once or self._prefers_full_listing(scope):
            cached = self._get_listing(scope)
            scans = cached.scans_by_table.get(table, [])
            if self.lists_once or not scans:
                in_scope = [s for s in scans if scope.region in (ALL_REGIONS, s.name.location)]
                return in_scope, cached.unreachable_regions
        listing = self._cloud.dataplex.read_listing(scope, table)
        if not listing.scans:
            self._miss_times[scope].append(self._clock.now())
        return listing.scans, listing.unreachable_regions

    def count_scans(self, scope: ProjectRegion, region: str) -> int:
        return self._get_listing(scope).counts_by_region[region]

    def is_known_absent(self, name: ScanName) -> bool:
        if self.lists_once:
            return name not in self._get_listing(name.project_region).names
        scopes = (name.project_region, ProjectRegion(name.project, ALL_REGIONS))
        return any(
            listing.counts_by_region[name.location] >= MAX_SCANS_PER_REGION
            and name not in listing.names
            for listing in filter(None, map(self._get_cached, scopes))
        )

    def _prefers_full_listing(self, scope: ProjectRegion) -> bool:
        miss_times, cached = self._miss_times[scope], self._get_cached(scope)
        recent_from = self._clock.now() - LISTING_TTL_SECONDS
        if len(miss_times) == MAX_MISSES and miss_times[0] > recent_from:
            return True
        counts = cached.counts_by_region.values() if cached else ()
        return any(count >= MAX_SCANS_PER_REGION for count in counts)

    def _get_listing(self, scope: ProjectRegion) -> IndexedListing:
        scope = ProjectRegion(scope.project, ALL_REGIONS) if self.lists_once else scope
        with self._lock:
            if not (listing := self._get_cached(scope)):
                listing = IndexedListing(
                    self._cloud.dataplex.read_listing(scope), self._clock.now()
                )
                self._listings[scope] = listing
            return listing

    def _get_cached(self, scope: ProjectRegion) -> IndexedListing | None:
        listing, expired_at = self._listings.get(scope), self._clock.now() - LISTING_TTL_SECONDS
        return listing if listing and (self.lists_once or listing.read_at > expired_at) else None
