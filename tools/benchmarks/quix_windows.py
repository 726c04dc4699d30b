"""The peer of `readings`: Quix Streams cuts windows of 2 s and takes each channel's mean, and does nothing else.

It runs in an environment of its own, and prints its CPU seconds and the number of windows.
"""

import sys
import time

from quixstreams import Application
from quixstreams.dataframe.windows import Mean


def main(address, topic, state_folder, messages, *channels):
    started, seen, windows = time.process_time(), [], []
    application = Application(
        broker_address=address,
        consumer_group=f"{topic}.quix",
        auto_offset_reset="earliest",
        state_dir=state_folder,
        loglevel="ERROR",
        # The quickest way to run it. Its state is then lost with its disk.
        use_changelog_topics=False,
    )

    def count_and_stop(_):
        seen.append(None)
        if len(seen) == int(messages):
            application.stop()

    readings = application.topic(topic, timestamp_extractor=lambda value, *_: round(1_000 * value["time"]))
    frame = application.dataframe(readings).update(count_and_stop)
    means = frame.tumbling_window(2_000).agg(**{name: Mean(name) for name in channels}).final()
    means.update(windows.append).to_topic(application.topic(f"{topic}.means"))
    application.run()
    print(time.process_time() - started, len(windows))


if __name__ == "__main__":
    main(*sys.argv[1:])
