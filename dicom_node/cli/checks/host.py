"""Checks of the settings and of this host."""

import errno
import os
import shutil
import socket
from collections.abc import Callable, Iterator, Sized
from pathlib import Path

from dicom_node.cli.checks.result import CheckResult, CheckStatus
from dicom_node.cli.operator import open_store
from dicom_node.settings.environment import list_unknown_variables
from dicom_node.settings.schema import NodeRole, Settings
from dicom_node.storage.cluster import list_local_hosts, list_running_hosts
from dicom_node.storage.data_directory import BYTES_PER_GB
from dicom_node.storage.database import SQLITE_FILENAME, get_postgresql_version
from dicom_node.storage.job_database import JOB_DATABASE_FILENAME, find_job_database_corruption, find_sqlite_corruption
from dicom_node.storage.store import Store, is_store_initialized
from processing.dicom.transfer_syntaxes import find_undecodable_syntaxes

RECOMMENDED_FREE_GB = 20
SYSTEMD_UNIT_PATH = Path("/etc/systemd/system/lirads-node.service")
SYSTEMD_STATE_DIRECTORY = Path("/var/lib/lirads-node")


def check_settings(settings: Settings) -> Iterator[CheckResult]:
    yield CheckResult("valid")
    for variable in list_unknown_variables():
        yield CheckResult(f"{variable} names no setting, so it is ignored; correct or unset it", CheckStatus.NOTE)
    if not settings.senders:
        yield CheckResult('only this host can send; name others, as in senders = ["MR1@10.0.0.5"]', CheckStatus.NOTE)
    if not settings.send_to:
        yield CheckResult("results stay in the data directory; add a [[send_to]] table", CheckStatus.NOTE)
    for sender in settings.senders:
        try:
            socket.getaddrinfo(sender.address.partition("/")[0], None)
        except OSError:
            yield CheckResult(f"the host name of {sender} cannot be resolved; give its IP address", CheckStatus.FAILED)
    if settings.tls.certificate or settings.tls.trusted:
        settings.tls.create_client_context()
        yield CheckResult("the certificates load")


def check_disk(settings: Settings) -> Iterator[CheckResult]:
    data_directory = settings.data_dir.resolve()
    existing_path = next(path for path in (data_directory, *data_directory.parents) if path.exists())
    if not existing_path.is_dir() or not os.access(existing_path, os.W_OK | os.X_OK):
        message = f"{existing_path} is not a directory that this user can write to; change data_dir or its owner"
        yield CheckResult(message, CheckStatus.FAILED)
    if SYSTEMD_UNIT_PATH.exists() and not data_directory.is_relative_to(SYSTEMD_STATE_DIRECTORY):
        yield CheckResult(f"under systemd, the unit needs ReadWritePaths={data_directory}", CheckStatus.NOTE)
    free_gb = shutil.disk_usage(existing_path).free / BYTES_PER_GB
    message = f"{free_gb:.0f} GB free for {data_directory}"
    if free_gb >= max(RECOMMENDED_FREE_GB, settings.min_free_gb):
        yield CheckResult(message)
    else:
        status = CheckStatus.FAILED if free_gb < settings.min_free_gb else CheckStatus.NOTE
        yield CheckResult(f"{message}; free some space, or shorten retention_days", status)


def check_database(settings: Settings) -> Iterator[CheckResult]:
    if settings.database_url:
        yield CheckResult(f"PostgreSQL {get_postgresql_version(settings.database_url.get_secret_value())} answers")
    else:
        yield from _check_sqlite_files(settings.data_dir)
    if is_store_initialized(settings):
        yield CheckResult(f"it opens; running nodes: {_count_hosts(settings, list_running_hosts)}")
    else:
        yield CheckResult("the node will create it")


def check_ports(settings: Settings) -> Iterator[CheckResult]:
    if settings.role is not NodeRole.WORKER:
        yield _check_port(settings, "port", settings.listen_host, settings.port)
        if settings.adt:
            yield _check_port(settings, "adt.port", settings.adt.listen_host, settings.adt.port)
    yield _check_port(settings, "web_port", settings.web_host, settings.web_port)


def check_device(settings: Settings) -> Iterator[CheckResult]:
    import torch  # Takes seconds, so it follows the fast checks.

    from processing.inference.device import get_device_selection

    selection = get_device_selection()
    if selection.fallback_reason:
        yield CheckResult(f"reads run on the CPU, because {selection.fallback_reason}", CheckStatus.NOTE)
    elif selection.device_type == "cuda":
        yield CheckResult(f"{selection.name}, {torch.cuda.mem_get_info()[0] / 2**30:.0f} GiB free")
    elif Path("/proc/driver/nvidia").exists():
        remedy = "check the driver with nvidia-smi" if torch.version.cuda else "install a CUDA build of torch"
        yield CheckResult(f"the NVIDIA GPU is not used, so reads run on the CPU; {remedy}", CheckStatus.NOTE)
    else:
        yield CheckResult(f"no GPU; reads run on {os.process_cpu_count()} CPU cores")
    if is_store_initialized(settings):
        yield from _check_running_devices(settings, selection.name)


def check_models(settings: Settings) -> Iterator[CheckResult]:
    from processing.pipeline.analysis import load_models

    segmenter = load_models(settings.models).segmenter
    segmenter.warm_up()
    yield CheckResult(f"The models load: {', '.join(segmenter.model_names)}")
    for syntax in find_undecodable_syntaxes():
        yield CheckResult(f"there is no decoder for {syntax.name}; install lirads-node again", CheckStatus.FAILED)


def _check_running_devices(settings: Settings, device_name: str) -> Iterator[CheckResult]:
    """A service's sandbox can hide a GPU that this process sees."""
    with open_store(settings) as store:
        local_hosts = list_local_hosts(store)
    for host in local_hosts:
        if host.device and not host.device.startswith(device_name):
            remedy = "check the service's access to /dev/nvidia*, and restart it"
            yield CheckResult(f"the running node uses {host.device}, not {device_name}; {remedy}", CheckStatus.NOTE)


def _check_sqlite_files(data_directory: Path) -> Iterator[CheckResult]:
    if cause := find_sqlite_corruption(data_directory / SQLITE_FILENAME):
        yield CheckResult(f"{SQLITE_FILENAME} is corrupt ({cause}); restore a backup", CheckStatus.FAILED)
    if cause := find_job_database_corruption(data_directory):
        remedy = "start or restart the node, which rebuilds it without losing a study"
        yield CheckResult(f"{JOB_DATABASE_FILENAME} is corrupt ({cause}); {remedy}", CheckStatus.FAILED)


def _check_port(settings: Settings, setting_name: str, host: str, port: int) -> CheckResult:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        may_be_own_node = error.errno == errno.EADDRINUSE and is_store_initialized(settings)
        if may_be_own_node and _count_hosts(settings, list_local_hosts):
            return CheckResult(f"{host}:{port} is in use by the running node")
        cause = os.strerror(error.errno or 0)
        return CheckResult(f"cannot listen on {host}:{port} ({cause}); change {setting_name}", CheckStatus.FAILED)
    return CheckResult(f"{host}:{port} is free")


def _count_hosts(settings: Settings, list_hosts: Callable[[Store], Sized]) -> int:
    with open_store(settings) as store:
        return len(list_hosts(store))
