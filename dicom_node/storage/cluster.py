"""Cluster membership and leader election. Other hosts take over the work of a host whose heartbeat times out."""

import contextlib
import socket
import uuid
from collections.abc import Iterator, Sequence

from filelock import FileLock, Timeout
from sqlalchemy import delete, select
from sqlalchemy.exc import DBAPIError

from dicom_node.settings.schema import NodeRole
from dicom_node.storage.store import Store
from dicom_node.storage.tables import Host
from processing.core.errors import InputError

HEARTBEAT_INTERVAL_SECONDS = 3
HEARTBEAT_TIMEOUT_SECONDS = 20
STALE_HOST_RETENTION_SECONDS = 100 * HEARTBEAT_TIMEOUT_SECONDS


class ClusterMember:
    def __init__(self, store: Store, role: NodeRole) -> None:
        self.store = store
        self.role = role
        self.started_at = store.get_monotonic_time()
        self.device: str | None = None
        """The value for `Host.device`."""
        self.id = f"{socket.gethostname()}-{uuid.uuid4().hex[:8]}"
        self.is_leader = False
        """The leader is the oldest running host. It delivers results, fetches priors and applies retention."""

    def send_heartbeat(self) -> None:
        """Update this host's row, delete stale rows and refresh `is_leader`."""
        self.store.synchronize_clock()
        with self.store.open_transaction() as session:
            now = self.store.get_time()
            host = session.get(Host, self.id) or Host(id=self.id, role=self.role, started=now)
            host.last_heartbeat_at = now
            host.device = self.device
            session.add(host)
            session.execute(delete(Host).where(Host.last_heartbeat_at < now - STALE_HOST_RETENTION_SECONDS))
        self.is_leader = list_running_hosts(self.store)[0].id == self.id


def list_running_hosts(store: Store) -> Sequence[Host]:
    """Return the hosts with a heartbeat in the last HEARTBEAT_TIMEOUT_SECONDS, oldest first."""
    with store.open_read_session() as session:
        running_hosts = select(Host).where(Host.last_heartbeat_at > store.get_time() - HEARTBEAT_TIMEOUT_SECONDS)
        return session.scalars(running_hosts.order_by(Host.started, Host.id)).all()


def list_local_hosts(store: Store) -> list[Host]:
    """Return the running hosts that are processes on this machine."""
    return [host for host in list_running_hosts(store) if get_host_name(host) == socket.gethostname()]


def get_host_name(host: Host) -> str:
    return host.id.rpartition("-")[0]


@contextlib.contextmanager
def join_cluster(store: Store, role: NodeRole) -> Iterator[ClusterMember]:
    """Register this process as a host. With SQLite, raise InputError if another node uses the data directory."""
    member = ClusterMember(store, role)
    with contextlib.ExitStack() as stack:
        if not store.database_url:
            try:
                stack.enter_context(FileLock(store.data_directory / "node.lock", blocking=False, mode=0o600))
            except Timeout as error:
                raise InputError(f"another node is using the data directory {store.data_directory}") from error
            with store.open_transaction() as session:
                session.execute(delete(Host))
        member.send_heartbeat()
        try:
            yield member
        finally:
            with contextlib.suppress(DBAPIError), store.open_transaction() as session:
                session.execute(delete(Host).filter_by(id=member.id))
