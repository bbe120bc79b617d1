"""`meter.py REPORT PROGRAM ...` runs a program, and writes its seconds and peak KiB to REPORT.

A child's peak memory starts from its parent's, so the parent has to be as small as this.
"""

import os
import sys
import time

if __name__ == "__main__":
    report_path, *command = sys.argv[1:]
    started_at = time.monotonic()
    _, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ), 0)
    with open(report_path, "w", encoding="ascii") as file:  # noqa: PTH123 (avoids an import)
        file.write(f"{time.monotonic() - started_at} {usage.ru_maxrss}")
    sys.exit(os.waitstatus_to_exitcode(status))
