"""Network peers on loopback sockets: the node as a subprocess, and a scriptable PACS."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time

import httpx
from pynetdicom import AE, AllStoragePresentationContexts, build_context, evt

from dicom_node.sending.association import VERIFICATION_SOP_CLASS
from dicom_node.sending.c_store import send_by_c_store
from dicom_node.settings.peers import Peer
from dicom_node.settings.schema import Settings
from tests.support.commands import run_command

LOOPBACK = "127.0.0.1"
NODE_COMMAND = [sys.executable, "-m", "dicom_node"]


def wait_until(condition, timeout_seconds=180):
    """Poll `condition` until it returns a truthy value, and return that value."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition was not met within {timeout_seconds} s"
        time.sleep(0.05)
    return value


def get_url(url):
    return httpx.get(url, trust_env=False, timeout=30).raise_for_status()


def find_free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for _ in range(count)]


def send_files(port, paths, calling_ae_title="SCANNER", tls=None):
    """Send `paths` by C-STORE. Return, for each file, the cause of its failure or None."""
    node = Peer(ae_title="LIRADS", host=LOOPBACK, port=port, tls=bool(tls))
    settings = Settings(ae_title=calling_ae_title, tls=tls or {})
    return [failure.cause if failure else None for failure in send_by_c_store(list(paths), node, settings)]


def count_started_receivers(log_events):
    return sum(event["event"] == "receiver_started" for event in log_events)


class NodeProcess:
    """`lirads-node serve` in `directory`, configured through environment variables."""

    def __init__(self, directory, pacs_port=None, **overrides):
        self.log_path = directory / f"node-{time.time_ns()}.log"
        send_to = [f"PACS@{LOOPBACK}:{pacs_port}"] if pacs_port else []
        settings = {"port": 0, "web_port": 0, "data_dir": directory / "data", "send_to": send_to}
        settings |= {"receiver_processes": 0} | overrides  # only concurrent senders would use them
        self.environment = os.environ | {
            f"LIRADS_{name.upper()}": json.dumps(value, default=str) if isinstance(value, list | dict) else str(value)
            for name, value in settings.items()
        }
        with self.log_path.open("w") as log_file:
            command = [*NODE_COMMAND, "serve"]
            self.process = subprocess.Popen(command, stderr=log_file, env=self.environment, cwd=directory)

    def __enter__(self):
        wait_until(lambda: self.read_log_events("node_started") or self.process.poll() is not None)
        assert self.process.poll() is None, self.log_path.read_text()
        (start_event,) = self.read_log_events("node_started")
        self.port = start_event["port"]
        self.url = f"http://{LOOPBACK}:{start_event['web_port']}"
        return self

    def __exit__(self, exception_type, *_):
        if exception_type:
            print(self.log_path.read_text()[-6000:])
        self.process.terminate()
        try:
            self.process.wait(30)
        finally:
            self.process.kill()

    def read_log_events(self, event_name):
        """Return the logged events named `event_name`. Raise if any complete line is not JSON."""
        complete_lines = self.log_path.read_text().split("\n")[:-1]
        return [event for event in map(json.loads, complete_lines) if event["event"] == event_name]

    def send_files(self, paths):
        paths = list(paths)
        assert send_files(self.port, paths) == [None] * len(paths)

    def run_command(self, *arguments, stdin_text=""):
        """Run a command with the node's settings, assert that it succeeds, and return its standard output."""
        result = subprocess.run(
            [*NODE_COMMAND, *arguments], env=self.environment, capture_output=True, text=True, input=stdin_text
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def get_status(self, *arguments):
        """Run `status` in this process, because tests poll it and a new interpreter takes over a second."""
        result = run_command("status", "--json", *arguments, environment=self.environment)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)


class MockPacs:
    """A storage SCP. `store_handler(event)` returns the status of each C-STORE, and may block or abort."""

    def __init__(self, unsupported_classes=(), port=0, tls=None, additional_classes=(), handlers=()):
        self.stored_datasets = []
        self.attempted_uids = []
        """The (Study Instance UID, SOP Instance UID) of every C-STORE request."""
        self.store_handler = lambda event: 0
        self.ae = AE("PACS")
        self.ae.maximum_associations = 100
        self.ae.supported_contexts = [
            *(
                context
                for context in AllStoragePresentationContexts
                if context.abstract_syntax not in unsupported_classes
            ),
            *map(build_context, (VERIFICATION_SOP_CLASS, *additional_classes)),
        ]
        handlers = [(evt.EVT_C_STORE, self._handle_store), *handlers]
        self.server = self.ae.start_server((LOOPBACK, port), block=False, ssl_context=tls, evt_handlers=handlers)
        self.port = self.server.server_address[1]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.server.shutdown()

    def filter_by_modality(self, modality):
        return [dataset for dataset in self.stored_datasets if dataset.Modality == modality]

    def _handle_store(self, event):
        dataset = event.dataset
        self.attempted_uids.append((dataset.StudyInstanceUID, dataset.SOPInstanceUID))
        status = self.store_handler(event)
        if status == 0:
            dataset.file_meta = event.file_meta
            self.stored_datasets.append(dataset)
        return status
