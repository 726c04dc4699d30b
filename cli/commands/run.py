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
    on_flink = runner.lower() in ("flinkrunner", "flink")
    if not on_flink and runner.lower() not in _IN_PROCESS:
        raise typer.BadParameter("choose FnApiRunner or FlinkRunner", param_hint="--runner")
    if context.args and not on_flink:
        context.fail(f"No such option: {context.args[0].split('=')[0]} (Beam's flags need --runner FlinkRunner)")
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
    topics = f"Kafka at {settings.bootstrap_servers}" if settings.bootstrap_servers else f"topics in {settings.home}"
    end = "until the input is used up" if until_idle else "until Ctrl-C"
    _tell(f"Running on {topics} with the ledger {ledger_name}, {end}. At most {settings.max_per_day:,} labels a day.")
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
        names = ("samples", "requests", "answers", "model versions", "dead letters")
        _tell(
            f"{'Stopped' if STOPPING.is_set() else 'Done'}. This run: {', '.join(f'{n} {done[n]:,}' for n in names)}."
        )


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
    """The first signal asks for a clean stop, and a second ends the process at once."""
    from ...messaging.retry import STOPPING

    def stop(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        STOPPING.set()

    for each in (signal.SIGTERM, signal.SIGINT):
        signal.signal(each, stop)


def _counts(settings: Settings) -> tuple[str, Counter[str]]:
    """The ledger's name, and its totals over all streams."""
    from ...ledger.ledger import Ledger

    totals: Counter[str] = Counter()
    with Ledger(settings, create=True) as ledger:
        for stats in (row.stats for row in ledger.streams()):
            # Version numbers also rise by what a restored ledger takes back, but only a fit is timed.
            requests, fitted = (
                stats.requests.requested - stats.purchases.recovered_requests,
                sum(stats.training.fit_seconds.counts),
            )
            totals.update(samples=stats.intake.samples, requests=requests, answers=stats.requests.answers)
            totals.update({"model versions": fitted, "dead letters": sum(stats.dead_letters.values())})
        return ledger.database.name, totals


def _tell(text: str) -> None:
    err.print(printable(text), soft_wrap=True)
