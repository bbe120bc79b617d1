"""Checks a rules file against the settings of deploy.sh, which passes them as arguments.

Exits with an error if the rules cannot work. Prints a warning for each probable misconfiguration.
"""

import sys
from pathlib import Path

from profiler.config.rules import Rules
from profiler.config.rules_file import read_rules
from profiler.errors import PermanentError


def main(path: str, scan_projects: str, scan_regions: str, exports: str, catalog: str) -> None:
    try:
        rules = read_rules(Path(path))
    except PermanentError as error:
        sys.exit(str(error))
    if missing := sorted(set(rules.scan_projects) - set(scan_projects.split())):
        sys.exit(f"{path}: scan_project names {', '.join(missing)}, which SCAN_PROJECTS lacks.")
    custom_regions = set(rules.regions.values()) - set(Rules().regions.values())
    for region in sorted(custom_regions - set(scan_regions.split())):
        print(f"The rules put scans in {region}. Add it to SCAN_REGIONS to give it a run queue.")
    # These are warnings, because the grants may have been made manually.
    if rules.has_value_for("export_table") and not exports:
        print("The rules set export_table, which needs its dataset in EXPORT_DATASETS.")
    if rules.has_value_for("catalog") and catalog != "true":
        print("The rules set catalog = true, which needs the grants of CATALOG_PUBLISHING=true.")


if __name__ == "__main__":
    main(*sys.argv[1:])
