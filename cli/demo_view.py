"""What `labelsieve demo` shows."""

import shlex
from collections.abc import Generator
from contextlib import closing

from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from ..ledger.ledger import Ledger
from ..messaging.retry import STOPPING
from ..monitoring.report.page import HeldOut, write_report
from ..pipelines.demo.comparison import RANDOM_RUNS, Comparison, random_run
from ..pipelines.demo.digits import CREDIT, Digits
from ..pipelines.demo.live import Moment, demo_settings, stream_digits
from ..schemas.settings import Settings
from .console import out, printable, say

_HEADINGS = "samples seen   labels bought   model version   held-out accuracy"


def run_demo(given: Settings, *, simulate_vendor: bool) -> bool:
    """Run the digits demo, and return False if it was cut short.

    With a person answering, Ctrl-C is the usual way to end.
    """
    if STOPPING.is_set():
        return False
    settings = demo_settings(given)
    digits = Digits.load(settings.seed)
    _introduce(given, settings, digits, simulate_vendor)
    moments = _follow(stream_digits(settings, digits, simulate_vendor=simulate_vendor), digits, simulate_vendor)
    last = moments[-1]
    if simulate_vendor and (last.samples < len(digits.streamed) or last.pending):
        say(f"Stopped. `{command_line(given, settings, 'status')}` shows how far the job got.")
        return False
    if last.accuracy is None:
        say("Stopped before there was a model, which needs answers of two classes.")
        return True
    STOPPING.clear()
    with out.status("Running random picks for comparison"):
        runs = [random_run(digits, (settings.seed, run)) for run in range(RANDOM_RUNS) if not STOPPING.is_set()]
    if STOPPING.is_set():
        return False
    comparison = Comparison.of(f"labelsieve ({settings.strategy})", moments, runs)
    _summarise(comparison, last, digits)
    _write_results(settings, comparison)
    _suggest_commands(given, settings)
    return True


def _write_results(settings: Settings, comparison: Comparison) -> None:
    curve, report = settings.home / "demo-curve.png", settings.home / "demo-report.html"
    with out.status("Writing the report"), Ledger(settings) as ledger:
        chart = comparison.chart()
        chart.savefig(curve, dpi=160)
        write_report(ledger, report, held_out=HeldOut(chart, comparison.accuracy, comparison.random_accuracy))
    print_list("Look at", {str(curve): "the learning curve", str(report): "the report"})


def _suggest_commands(given: Settings, settings: Settings) -> None:
    tips = {
        "status": "what was bought, and why it is or is not asking",
        "models list": "the versions that it fitted",
        "tail predictions": "a prediction for every sample",
    }
    print_list(
        "Try next",
        {command_line(given, settings, command): meaning for command, meaning in tips.items()}
        | {"labelsieve replay --help": "what it would save on your own labelled data"},
    )
    if settings.home == given.home:
        out.print("\nGive a real job its own --home, so that the demo's stream is no part of it.", style="dim")


def _introduce(given: Settings, settings: Settings, digits: Digits, simulate_vendor: bool) -> None:
    """Say what the demo will do. `given` are the user's settings, and `settings` those that it runs with."""
    topics = f"the Kafka topics {settings.topic_prefix}*" if settings.bootstrap_servers else "local topics"
    who = "A simulated vendor answers" if simulate_vendor else "You answer"
    out.print(
        printable(
            f"{len(digits.streamed):,} unlabelled digits stream through {topics} into the live Beam job, which asks"
            f" only for the labels that teach it most. {who}. Another {len(digits.held_out)} digits are held out"
            " to test each model version."
        )
    )
    out.print(f"Data: {CREDIT}, as shipped with scikit-learn.", style="dim")
    if settings.home != given.home:
        out.print(printable(f"{given.home} is in use, so the demo runs in {settings.home}."), style="yellow")
    if not simulate_vendor:
        ways = {
            "bridge label-studio": "label the pictures in Label Studio",
            "requests export open.csv": "or fill in a spreadsheet",
            "answers import open.csv": "and send it back",
        }
        print_list(
            "Answer from another terminal, and press Ctrl-C here to finish",
            {command_line(given, settings, command): meaning for command, meaning in ways.items()},
        )
    out.print()


def _follow(changes: Generator[Moment, None, None], digits: Digits, simulate_vendor: bool) -> list[Moment]:
    """Show each change as it comes, and return them all.

    A terminal gets bars that move. Anything else gets a line for each batch, or for each change that a person makes.
    """
    moments = [Moment()]
    with closing(changes):
        if out.is_terminal:
            with Live(_bars(moments[0], len(digits.streamed)), console=out) as live:
                for moment in changes:
                    moments.append(moment)
                    live.update(_bars(moment, len(digits.streamed)))
        else:
            say(_HEADINGS)
            for moment in changes:
                moments.append(moment)
                if not (simulate_vendor and moment.pending):
                    say(f"{moment.samples:12,}{moment.bought:16,}{moment.version:16}{_percent(moment.accuracy):>20}")
    return moments


def _bars(moment: Moment, total: int) -> Table:
    table = Table.grid(padding=(0, 2))
    waiting = f", {moment.pending} unanswered" if moment.pending else ""
    version = f" (version {moment.version})" if moment.version else ""
    for name, share, style, figure in (
        ("samples seen", moment.samples / total, "blue", f"{moment.samples:,} of {total:,}"),
        ("labels bought", moment.bought / total, "yellow", f"{moment.bought:,}{waiting}"),
        ("held-out accuracy", moment.accuracy or 0, "green", _percent(moment.accuracy) + version),
    ):
        table.add_row(name, ProgressBar(1, share, 34, complete_style=style, finished_style=style), figure)
    return table


def _summarise(comparison: Comparison, last: Moment, digits: Digits) -> None:
    out.print()
    out.print(
        f"{comparison.accuracy:.1%} accuracy from {comparison.labels:,} labels,"
        f" {comparison.labels / last.samples:.0%} of the {last.samples:,} samples.",
        style="bold green",
    )
    needed = comparison.random_labels_to_match
    matching = f"need about {needed:,} to match it" if needed else f"do not match it with all {len(digits.streamed):,}"
    out.print(f"Random picks reach {comparison.random_accuracy:.1%} with as many labels, and {matching}.")
    out.print(
        f"That is one run against the mean of {RANDOM_RUNS}, tested on {len(digits.held_out)} digits, so a point"
        " either way is noise; --seed deals the digits anew.",
        style="dim",
    )


def print_list(title: str, entries: dict[str, str]) -> None:
    out.print(f"\n{title}:", style="bold")
    width = max(map(len, entries))
    for entry, meaning in entries.items():
        out.print(f"  {printable(entry):{width}}", style="cyan", end="", soft_wrap=True)
        out.print(f"  # {meaning}", style="dim", soft_wrap=True)


def command_line(given: Settings, settings: Settings, command: str) -> str:
    """Return a command that reaches the demo's job, and not a real one that the user's settings name."""
    words = ["labelsieve", *command.split()]
    if settings.home != Settings().home or settings.home != given.home:
        words += ["--home", str(settings.home)]
    if given.ledger:
        words += ["--ledger", f"sqlite:///{settings.home / 'ledger.db'}"]
    if settings.bootstrap_servers and not command.startswith(("status", "models")):
        prefix = f"LABELSIEVE_TOPIC_PREFIX={settings.topic_prefix}"
        words = [prefix, *words, "--bootstrap-servers", settings.bootstrap_servers]
    return shlex.join(words)


def _percent(share: float | None) -> str:
    return "no model yet" if share is None else f"{share:.1%}"
