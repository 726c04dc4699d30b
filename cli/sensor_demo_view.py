"""What `labelsieve demo --sensors` shows."""

import time

import pyarrow as pa
import pyarrow.compute as pc

from ..ledger.ledger import Ledger
from ..ledger.stores.streams import SqlStreams
from ..monitoring.event_record import read_record
from ..monitoring.report.page import write_report
from ..pipelines.demo import presses
from ..pipelines.demo.home import SENSOR_STREAM
from ..pipelines.demo.live import demo_settings
from ..pipelines.demo.presses import Fleet
from ..pipelines.demo.shifts import ShiftResult, for_sensors, run_shifts
from ..schemas.settings import Settings
from ..schemas.wording import counted
from .console import out, say
from .demo_view import command_line, print_list
from .event_view import show_events

_SHIFT_TITLES = (
    "The presses are idle or running.",
    f"{presses.RATTLING_PRESS} begins to rattle, which nobody has seen before.",
    f"It goes on rattling, and {presses.PRESS_WITH_BAD_SENSOR} loses its vibration sensor.",
)


def run_sensor_demo(given: Settings) -> bool:
    """Return False if it was cut short."""
    settings = for_sensors(demo_settings(given))
    start = (time.time() - presses.SHIFTS * presses.SHIFT_SECONDS) // 60 * 60
    fleet, results = Fleet.made_up(start, settings.seed), []
    out.print(
        f"{len(presses.SOURCES)} made-up presses send their current and vibration, {presses.HERTZ} times a second. The"
        " job cuts the readings into windows and asks about a few. A simulated annotator marks what each press did in"
        " the minute around those.\n"
    )
    with out.status("The job is working"):
        for result in run_shifts(settings, fleet):
            _show_shift(result)
            results.append(result)
    if len(results) < presses.SHIFTS:
        say(f"Stopped. `{command_line(given, settings, 'status')}` shows how far the job got.")
        return False
    with Ledger(settings) as ledger:
        _show_faults(SqlStreams(ledger).read(SENSOR_STREAM, lambda work: read_record(work, None)).events, fleet)
        with out.status("Writing the report"):
            write_report(ledger, report := settings.home / "demo-report.html")
    print_list("Look at", {str(report): "the report, with a time line of each press"})
    tips = {"events --label rattling": "the record of events", "status --by source": "how each press is doing"}
    print_list("Try next", {command_line(given, settings, command): meaning for command, meaning in tips.items()})
    return True


def _show_shift(result: ShiftResult) -> None:
    stats = result.stats
    classes = ", ".join(entry.name for table in stats.classes.values() for entry in table.entries)
    out.print(f"Shift {result.shift + 1}. {_SHIFT_TITLES[result.shift]}", style="bold")
    say(
        f"  So far: {stats.intake.samples:,} windows, and {counted(stats.purchases.spent, 'answer')} with"
        f" {counted(stats.periods.drawn, 'period')}. The model knows {classes}."
    )


def _show_faults(events: pa.Table, fleet: Fleet) -> None:
    """Print the events that an operator would act on, and compare the rattles with those that there were."""
    rattling = presses.STATES[presses.RATTLING]
    found = events.filter(pc.field("label") == rattling).to_pylist()
    out.print("\nThe faults in the record of events", style="bold")
    show_events(events.filter((pc.field("label") == rattling) | pc.field("problem").is_valid()))
    true_periods = {(presses.RATTLING_PRESS, rattle.start, rattle.end) for rattle in fleet.rattles()}
    exact = sum((event["source"], event["start"], event["end"]) in true_periods for event in found)
    others = counted(len(found) - exact, "other")
    out.print(f"\nOf the {len(true_periods)} rattles, it found {exact} to the second, with {others}.")
