import platform
import subprocess
import sys

import pytest

MEASURE_RESIDENT_MIB = """
from pathlib import Path
import numpy as np
from processing.core.runtime import configure_runtime, release_free_memory

def read_resident_mib():
    return int(Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0]) // 1024

configure_runtime()
initial_mib = read_resident_mib()
[np.ones(2**21) for _ in range(8)]
print(read_resident_mib() - initial_mib)
release_free_memory()
print(read_resident_mib() - initial_mib)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's allocator is configured")
def test_freed_arrays_stay_resident_until_they_are_released():
    output = subprocess.run([sys.executable, "-c", MEASURE_RESIDENT_MIB], capture_output=True, check=True).stdout
    kept_mib, remaining_mib = map(int, output.split())
    assert kept_mib > 120
    assert remaining_mib < 16
