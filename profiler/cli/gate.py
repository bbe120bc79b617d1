"""`--fail-on-change`: finds the tables whose latest build has anomalies, whoever profiled it."""

from collections.abc import Iterable, Sequence

import click
from msgspec import Struct

from profiler.cli import anomaly_entries
from profiler.cli.output import create_text, print_causes, print_line
from profiler.cli.overview import Overview, plan_tables
from profiler.cli.selection import Selection, format_short_name, list_table_aliases
from profiler.cli.session import ExitCode, Session
from profiler.errors import ProfilerError
from profiler.model.formatting import format_names
from profiler.model.names import TableName
from profiler.model.outcomes import Outcome, ReasonCode, to_anomaly_entry

fail_on_change_option = click.option(
    "--fail-on-change", is_flag=True, help="Exit with 4 while a table's latest build is flagged."
)


class Gate(Struct):
    flagged: dict[str, list[anomaly_entries.Entry]] = {}
    unjudged: dict[str, str] = {}  # table -> error message

    def get_exit_code(self, default: ExitCode) -> ExitCode:
        # Anomalies take precedence over a failed profile, whose exit code a pipeline may ignore.
        if self.flagged:
            return ExitCode.CHANGED
        return ExitCode.TABLES_NEED_ATTENTION if self.unjudged else default

    def print_result(self, outcomes: Iterable[Outcome], project: str) -> None:
        """Print the anomalies and errors that `outcomes` do not already report."""
        reported = {str(outcome.table) for outcome in outcomes if outcome.anomalies}
        for table, anomalies in self.flagged.items():
            if table not in reported:
                print_line(create_text(format_short_name(table, project), "bold"))
                for line in anomaly_entries.format_result(
                    anomaly_entries.DetectionResult(anomalies)
                ):
                    print_line(line, indent=2)
        print_causes(
            (
                format_short_name(table, project),
                f"Its build could not be judged. {reason}",
                list_table_aliases(table),
            )
            for table, reason in self.unjudged.items()
        )
        print_flagged(list(self.flagged), project)


def print_flagged(tables: Sequence[str], project: str) -> None:
    if tables:
        names = format_names([format_short_name(table, project) for table in tables])
        print_line(create_text(f"Flagged: {names}.", "yellow"))


def check_gate(
    session: Session, outcomes: Iterable[Outcome], overview: Overview | None = None
) -> Gate:
    """Return the anomalies of each table. `overview` covers the tables that have no outcome."""
    anomalies_by_table = (
        {table: result.changes for table, result in overview.get_profile_results().items()}
        if overview
        else {}
    )
    unprofiled: list[TableName] = []
    for outcome in outcomes:
        if outcome.kind != "profile" or outcome.reason_code is ReasonCode.TABLE_GONE:
            continue
        if outcome.result == "profiled" or outcome.reason_code is ReasonCode.EMPTY:
            anomalies_by_table[str(outcome.table)] = list(map(to_anomaly_entry, outcome.anomalies))
        else:
            unprofiled.append(outcome.table)
    unjudged = {}
    try:
        if unprofiled:
            replanned = plan_tables(
                session, Selection(unprofiled, set(unprofiled), {}), judging="all"
            )
            anomalies_by_table |= {
                table: result.changes for table, result in replanned.get_profile_results().items()
            }
            unjudged = {status.table: status.reason for status in replanned.errors}
    except ProfilerError as error:
        # The jobs have already run, so their outcomes must still be printed.
        unjudged = dict.fromkeys(map(str, unprofiled), str(error))
    return Gate(
        {
            table: anomalies_by_table[table]
            for table in sorted(anomalies_by_table)
            if anomalies_by_table[table]
        },
        unjudged,
    )
