"""Run a command, and print its seconds and peak megabytes.

A child inherits its parent's peak memory, so the parent has to be a process as small as this.
"""

import os
import sys
import time

began = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(time.perf_counter() - began, peak_bytes / 1e6)
sys.exit(os.waitstatus_to_exitcode(status))
