"""`labelsieve run`, and the workers that serve it on Flink."""

import re
import signal
from collections import Counter
from contextlib import suppress
from typing import Annotated

import typer

from ...pipelines.beam_import import import_beam
from ...schemas.errors import LabelsieveError, Outage
from ...schemas.settings import Settings
from ..console import err, printable
from ..options import GOALS, JOB, MONEY, PICKING, SPENDING, with_settings

app = typer.Typer()

_IN_PROCESS = ("fnapirunner", "directrunner")
_TOTALS = ("samples", "requests", "answers", "model versions", "dead letters")


@app.command(rich_help_panel="Run", context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
@with_settings(*JOB, *PICKING, *GOALS, "multi_label", *SPENDING, *MONEY)
def run(
    settings: Settings,
    context: typer.Context,
    until_idle: Annotated[bool, typer.Option("--until-idle", help="Exit once the input is used up.")] = False,
    runner: Annotated[
        str, typer.Option(metavar="NAME", help="FnApiRunner, in this process, or FlinkRunner.")
    ] = "FnApiRunner",
    metrics_port: Annotated[
        int | None, typer.Option(min=1, max=65_535, metavar="PORT", help="Also serve Prometheus metrics, on loopback.")
    ] = None,
) -> None:
    """Run the job: pick samples, request labels, learn from answers, predict.

    With --runner FlinkRunner it also takes Beam's flags, such as --flink_master HOST:PORT and --parallelism N.
    """
    on_flink = _is_flink(runner, context)
    _stop_on_signals()
    import_beam()
    from ...messaging.retry import STOPPING
    from ...pipelines.streaming import check_settings, run_in_process

    check_settings(settings)
    if on_flink:
        from ...pipelines.flink.submit import check_shared, run_on_flink

        check_shared(settings)
    if metrics_port:
        from ...monitoring.metrics import serve_metrics

        serve_metrics(settings, "127.0.0.1", metrics_port)
    ledger_name, before = _counts(settings)
    _introduce(settings, ledger_name, until_idle=until_idle)
    try:
        if on_flink:
            run_on_flink(settings, context.args, _tell, until_idle=until_idle)
        # Flink's readers cannot agree on an end, so the last open batches and refits are seen to here.
        if not STOPPING.is_set():
            run_in_process(settings, until_idle=until_idle, divide=not on_flink)
    except LabelsieveError as error:
        if STOPPING.is_set() and isinstance(error, Outage):
            _tell("Stopped during an outage. The next run takes up what is left.")
            return
        raise LabelsieveError(re.sub(r" \[while running '.*", "", str(error))) from None
    with suppress(Outage):
        done = _counts(settings)[1] - before
        totals = ", ".join(f"{name} {done[name]:,}" for name in _TOTALS)
        _tell(f"{'Stopped' if STOPPING.is_set() else 'Done'}. This run: {totals}.")


def _is_flink(runner: str, context: typer.Context) -> bool:
    """Return whether the job is to run on Flink. Any other runner takes no flags of Beam's."""
    if runner.lower() in ("flinkrunner", "flink"):
        return True
    if runner.lower() not in _IN_PROCESS:
        raise typer.BadParameter("choose FnApiRunner or FlinkRunner", param_hint="--runner")
    if context.args:
        context.fail(f"No such option: {context.args[0].split('=')[0]} (Beam's flags need --runner FlinkRunner)")
    return False


def _introduce(settings: Settings, ledger_name: str, *, until_idle: bool) -> None:
    topics = f"Kafka at {settings.bootstrap_servers}" if settings.bootstrap_servers else f"topics in {settings.home}"
    end = "until the input is used up" if until_idle else "until Ctrl-C"
    _tell(f"Running on {topics} with the ledger {ledger_name}, {end}. At most {settings.max_per_day:,} labels a day.")


@app.command(rich_help_panel="Run")
@with_settings("ledger")
def workers(
    settings: Settings, port: Annotated[int, typer.Option(min=1, max=65_535, help="The port, on loopback.")] = 50_000
) -> None:
    """Serve Python workers to the Flink task manager on this host."""
    _stop_on_signals()
    import_beam()
    from ...ledger.database.connections import require_shared_ledger
    from ...messaging.retry import STOPPING
    from ...pipelines.flink.worker_pool import worker_pool

    require_shared_ledger(settings)
    with worker_pool(settings, port) as address:
        _tell(f"Serving workers at {address}, until Ctrl-C.")
        STOPPING.wait()


def _stop_on_signals() -> None:
    """Make the first SIGTERM or Ctrl-C ask for a clean stop, and a second end the process at once."""
    from ...messaging.retry import STOPPING

    def stop(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        STOPPING.set()

    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, stop)


def _counts(settings: Settings) -> tuple[str, Counter[str]]:
    """Return the ledger's name, and its totals over all streams."""
    from ...ledger.ledger import Ledger

    totals: Counter[str] = Counter()
    with Ledger(settings, create=True) as ledger:
        for stats in (row.stats for row in ledger.streams()):
            totals["samples"] += stats.intake.samples
            totals["requests"] += stats.requests.requested - stats.purchases.recovered_requests
            totals["answers"] += stats.requests.answers
            # Version numbers also rise by what a restored ledger takes back, but only a fit is timed.
            totals["model versions"] += sum(stats.training.fit_seconds.counts)
            totals["dead letters"] += sum(stats.dead_letters.values())
        return ledger.database.name, totals


def _tell(text: str) -> None:
    err.print(printable(text), soft_wrap=True)
