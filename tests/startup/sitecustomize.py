"""Run by every Python process that a test starts. Collecting garbage is a third of the time that imports take."""

import gc

gc.set_threshold(100_000)
