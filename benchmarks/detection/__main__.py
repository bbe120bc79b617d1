"""`python -m benchmarks.detection DIRECTORY` scores profile files in the format of `files.py`."""

import argparse
from pathlib import Path

from benchmarks.detection.files import read_cases
from benchmarks.detection.scoring import HEADERS, score_cases
from benchmarks.report import print_table


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.detection")
    parser.add_argument("directory", type=Path, help="searched for *.jsonl.gz at any depth")
    parser.add_argument("patterns", nargs="*", default=["*"], help="of file names; default: all")
    arguments = parser.parse_args()
    directory = arguments.directory
    found = [case for pattern in arguments.patterns for case in read_cases(directory, pattern)]
    if not found:
        parser.error(f"no *.jsonl.gz file in {directory} matches {arguments.patterns}")
    print_table("Bad builds caught", HEADERS, score_cases(found))


if __name__ == "__main__":
    main()
