"""What `labelsieve models compare` shows, to people and to programs."""

from typing import Any

from ..monitoring import event_text
from ..schemas.wording import counted
from ..stages.train.differences import Comparison
from .console import say
from .listing import print_table

_CHANGES_SHOWN = 10


def as_json(comparison: Comparison) -> dict[str, Any]:
    first_events, second_events = map(event_text.counts_as_json, comparison.events)
    return comparison._asdict() | {
        "differ": _share_that_differs(comparison),
        "changes": [
            {"task": task, "first": first_label, "second": second_label, "samples": samples}
            for (task, first_label, second_label), samples in comparison.changes.most_common()
        ],
        "second_share": comparison.second_share,
        "events": {"first": first_events, "second": second_events},
    }


def show(comparison: Comparison, first: int, second: int) -> None:
    """Print where the versions `first` and `second` differ, their events, and which is right more often."""
    share, samples = _share_that_differs(comparison), counted(comparison.samples, "recent sample")
    say(f"Versions {first} and {second} differ on {share:.1%} of {samples}.")
    if comparison.changes:
        rows = ((*change, f"{count:,}") for change, count in comparison.changes.most_common(_CHANGES_SHOWN))
        print_table(("task", f"version {first}", f"version {second}", ">samples"), rows)
    if any(comparison.events):
        _show_events(comparison, first, second)
    _say_which_is_better(comparison, first, second)


def _share_that_differs(comparison: Comparison) -> float:
    return comparison.changes.total() / comparison.samples


def _show_events(comparison: Comparison, first: int, second: int) -> None:
    say("These are their events on the holdout set.")
    by_version = dict(zip((first, second), comparison.events, strict=True))
    rows = [
        [name, version, *event_text.count_cells(counts)]
        for version, by_class in by_version.items()
        for name, counts in by_class.items()
    ]
    print_table(("class", ">version", *(f">{heading}" for heading in event_text.COUNT_HEADINGS)), sorted(rows))


def _say_which_is_better(comparison: Comparison, first: int, second: int) -> None:
    if not comparison.second_share:
        say("No label that neither has learnt tells them apart. `labelsieve holdout add` keeps such labels.")
        return
    say(
        f"Of {counted(comparison.labelled, 'label')} that neither has learnt, only version {first} is right on"
        f" {comparison.first_right:,}, and only version {second} on {comparison.second_right:,}."
    )
    low, high = comparison.second_share
    if low > 0.5:
        verdict = f"Version {second} is better"
    elif high < 0.5:
        verdict = f"Version {first} is better"
    else:
        verdict = "That may be chance"
    say(f"{verdict}: version {second} wins {low:.0%} to {high:.0%} of such cases (95% interval).")
