"""`python -m benchmarks [SECTION ...]` prints the tables of docs/benchmarks.md."""

import argparse
import compileall
import os
import platform
from concurrent.futures import ProcessPoolExecutor

from benchmarks import ROOT
from benchmarks.report import print_table
from benchmarks.sections import SECTIONS, run_section


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("sections", nargs="*", choices=SECTIONS, help="default: all")
    section_names = parser.parse_args().sections or SECTIONS
    compileall.compile_dir(ROOT / "profiler", quiet=1)  # as installing the command does
    machine = f"{platform.system()} {platform.machine()}"
    row = (machine, str(os.process_cpu_count()), platform.python_version())
    print_table("Machine", ("System", "Cores", "Python"), [row])
    real_time_names = [name for name in section_names if "real time" in SECTIONS[name].title]
    # The other sections do not depend on wall-clock time, so they share the cores.
    with ProcessPoolExecutor() as executor:
        other_names = [name for name in section_names if name not in real_time_names]
        for table in executor.map(run_section, other_names):
            print_table(*table)
    for name in real_time_names:
        print_table(*run_section(name))


if __name__ == "__main__":
    main()
