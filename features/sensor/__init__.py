"""From sensor readings to samples. Files, Python and the job all take the same way:

1. A `Recording` holds one source's readings while their windows are open (`held_readings`).
2. The `Cutter` joins recordings (`merging`), lays them out on a `Timeline`, finds their open windows (`open_windows`),
   closes those that are whole or have waited long enough (`closing`), and takes those out (`window_readings`).
3. The `Describer` (`samples`) resamples each closed window evenly, and gives it its features (`signals`).

The ways in are `dataset` for files, `features` for Python, and `stages/extract/` for the job.

A cut works on the arrays of many recordings at once, and these words recur:

- A *row* is the readings of one recording at one moment, and a *cell* is one channel's value in a row.
- An *owner* is the index of a row's or a window's recording, among those that are cut together.
- A *stamp* is a time in the `Grid`'s units, micro- or nanoseconds, from the start of window 0.
- A *tick* is the rows that share a stamp, as under a clock of whole seconds.
- A *run* is a sequence of rows without a long pause. A *burst* is a run too short for any window of the grid.
- A reading is *heard* when it arrives. Windows wait by that clock.
- A recording's *head* is the latest of the readings that were added last.
- Ranges of rows go from `firsts` to `lasts`, which they include, or up to `stops`, which they do not.
"""
