"""From sensor readings to samples. Files, Python and the job all take the same way:

1. A `Recording` holds one source's readings while their windows are open (`held_readings`).
2. The `Cutter` joins recordings (`merging`), lays them out on a `Timeline`, finds their open windows (`open_windows`),
   and closes those that are whole or have waited long enough (`closing`).
3. The `Describer` resamples each closed window evenly, and gives it its features.
"""
