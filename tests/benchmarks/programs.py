"""The external programs that benchmarks run."""

import os
import shutil
import subprocess
import time

import psutil

from dicom_node.settings.schema import Settings
from tests.support.peers import LOOPBACK, NODE_COMMAND, NodeProcess


def find_system_program(name):
    """Search only the system directories, because pynetdicom installs its own `storescu` in the virtual environment."""
    path = shutil.which(name, path="/usr/bin:/usr/sbin")
    if path is None:
        raise SystemExit(f"{name} is not installed")
    return path


def send_directories(port, directories):
    """Send each of `directories` to the local `port` with its own DCMTK storescu process, all at once."""
    command = [find_system_program("storescu"), "+sd", LOOPBACK, str(port)]
    environment = os.environ | {"TCP_NODELAY": "1"}
    processes = [subprocess.Popen([*command, directory], env=environment) for directory in directories]
    exit_codes = {process.wait() for process in processes}
    assert exit_codes == {0}, f"storescu exited with {exit_codes}"


def create_default_node(directory, pacs_port=None, **overrides):
    """Start a node with the default number of receiver processes, which tests do without."""
    return NodeProcess(directory, pacs_port, receiver_processes=Settings().receiver_processes, **overrides)


def group_processes(node):
    """Return the `psutil.Process` objects of `node` by role."""
    service_process = psutil.Process(node.process.pid)
    children = service_process.children()
    receiver_pids = {event["pid"] for event in node.read_log_events("receiver_started")}
    return {
        "service": [service_process],
        "receivers": [process for process in children if process.pid in receiver_pids],
        "worker": [process for process in children if process.pid not in receiver_pids],
    }


def time_node_command(*arguments, **run_options):
    """Run `lirads-node` with `arguments`, and return the elapsed seconds, start-up included."""
    start_time = time.monotonic()
    subprocess.run([*NODE_COMMAND, *arguments], check=True, **run_options)
    return time.monotonic() - start_time
