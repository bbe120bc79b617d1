"""Collects and prints the results of `profiler verify`.

The JSON must be safe to share, so a check's `finding` holds only fixed text. Resource names and
error messages go into `details` or `fixes`, which the JSON omits.
"""

from importlib.metadata import version

from profiler.cli.checks import Check, format_summary, print_check
from profiler.cli.doctor.permissions import find_grants
from profiler.cli.output import print_json, print_line, print_note


class Report:
    """Prints each check as it is added. With `as_json`, that text goes to standard error."""

    def __init__(self, *, is_deployed: bool, as_json: bool) -> None:
        self.is_deployed = is_deployed
        self.is_interrupted = False
        self.checks: list[Check] = []
        self.leftovers: list[str] = []
        self.print_heading = print_note if as_json else print_line
        self._as_json = as_json
        self._stages: list[dict[str, object]] = []
        self._assumptions: list[dict[str, object]] = []

    def add_check(self, check: Check, prefix: str = "") -> None:
        self.checks.append(check)
        print_check(check, prefix, to_stderr=self._as_json)

    def add_stage(self, build_number: int, stage: str, check: Check) -> None:
        seconds = None if check.seconds is None else round(check.seconds, 1)
        self.add_check(check, f"{stage:7} {'' if seconds is None else f'{seconds:.0f} s':>6}  ")
        fields = {"build": build_number, "stage": stage, "result": check.result, "seconds": seconds}
        self._stages.append(fields | {"finding": check.finding} | _list_permissions(check))

    def add_assumption(self, name: str, check: Check) -> None:
        self.add_check(check, "Please report this: " if check.result == "problem" else "")
        is_supported = None if check.result == "unchecked" else check.result != "problem"
        fields = {"assumption": name, "seen": check.finding, "copes": is_supported}
        self._assumptions.append(fields | _list_permissions(check))

    def add_leftover(self, kind: str, cause: str, command: str) -> None:
        self.leftovers.append(kind)
        self.add_check(Check("problem", f"The {kind} cleanup did not finish.", [command], [cause]))

    def print_summary(self) -> None:
        if self._as_json:
            print_json(
                {
                    "version": version("dataform-profiler"),
                    "mode": "deployed" if self.is_deployed else "local",
                    "interrupted": self.is_interrupted,
                    "stages": self._stages,
                    "assumptions": self._assumptions,
                    "left_behind": self.leftovers,
                }
            )
        elif self.is_interrupted:
            print_line("Interrupted before the end.")
        elif any(check.result != "ok" for check in self.checks):
            print_line(format_summary(self.checks))
        elif self.is_deployed:
            print_line("The deployment works from end to end.")
        else:
            print_line("Every stage works from this machine. No deployed function was tested.")


def _list_permissions(check: Check) -> dict[str, object]:
    grants = find_grants(" ".join(check.details))
    return {"permissions": sorted({grant.permission for grant in grants})}
