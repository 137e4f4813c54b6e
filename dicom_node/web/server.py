"""Serves the review application, the health and readiness checks, Prometheus metrics and STOW-RS on one port."""

import socket
import threading
from collections.abc import Callable
from http import HTTPStatus

import uvicorn
from fastapi import FastAPI, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from dicom_node import metrics
from dicom_node.receiving.stow_rs import create_stow_router
from dicom_node.review.service import ReviewService
from dicom_node.settings.schema import NodeRole, Settings
from dicom_node.storage.data_directory import BYTES_PER_GB
from dicom_node.storage.problems import count_studies_with_problems
from dicom_node.storage.status_queries import count_studies_by_state, list_delivery_backlogs
from dicom_node.storage.store import Store
from dicom_node.storage.tables import UNDELIVERED_STATES
from dicom_node.web.review_app import create_base_app, create_review_app
from processing.core.errors import InputError

GRACEFUL_SHUTDOWN_SECONDS = 2
THREAD_JOIN_TIMEOUT_SECONDS = 5


def create_app(
    store: Store,
    settings: Settings,
    review_service: ReviewService,
    find_problems: Callable[[], list[str]],
    get_device: Callable[[], str | None] = lambda: None,
) -> FastAPI:
    """Return the node's HTTP application. The node is ready while `find_problems` returns an empty list."""
    app = create_base_app()
    if settings.role is not NodeRole.WORKER:
        app.include_router(create_stow_router(store, settings))

    @app.get("/healthz")
    async def get_health() -> dict[str, str]:
        return {"status": "alive"}

    @app.get("/readyz")
    def get_readiness() -> JSONResponse:
        problems = find_problems()
        body = {"status": "not ready" if problems else "ready", "problems": problems, "device": get_device()}
        return JSONResponse(body, HTTPStatus.SERVICE_UNAVAILABLE if problems else HTTPStatus.OK)

    @app.get("/metrics")
    def export_metrics() -> Response:
        _update_gauges(store, settings)
        metrics.READY.set(not find_problems())
        metrics.DEVICE.clear()
        if device := get_device():
            metrics.DEVICE.labels(device).set(1)
        return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)

    app.mount("/", create_review_app(store, settings, review_service))
    return app


def _update_gauges(store: Store, settings: Settings) -> None:
    with store.open_read_session() as session:
        study_counts = count_studies_by_state(session)
        backlogs = list_delivery_backlogs(session)
        metrics.STUDIES_WITH_PROBLEMS.set(count_studies_with_problems(session))
    for state, count in study_counts.items():
        metrics.STUDIES_BY_STATE.labels(state).set(count)
    undelivered_counts = {
        (destination.name, state): 0 for destination in settings.send_to for state in UNDELIVERED_STATES
    }
    undelivered_counts |= {(backlog.destination, backlog.state): backlog.objects for backlog in backlogs}
    metrics.OBJECTS_UNDELIVERED.clear()
    for labels, count in undelivered_counts.items():
        metrics.OBJECTS_UNDELIVERED.labels(*labels).set(count)
    metrics.DISK_FREE_BYTES.set(store.free_gb * BYTES_PER_GB)


class WebServer:
    """Runs `app` with uvicorn in a background thread, from construction until `stop`."""

    def __init__(self, app: FastAPI, settings: Settings) -> None:
        tls = settings.tls
        if tls.web:
            # Raises a clear error for an invalid certificate, for which uvicorn would only end its thread.
            tls.create_client_context()
        server_socket = _create_server_socket(settings.web_host, settings.web_port)
        self.port: int = server_socket.getsockname()[1]
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            proxy_headers=False,
            timeout_graceful_shutdown=GRACEFUL_SHUTDOWN_SECONDS,
            ssl_certfile=tls.certificate if tls.web else None,
            ssl_keyfile=tls.key if tls.web else None,
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([server_socket],), daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._server.should_exit = True
        self._thread.join(THREAD_JOIN_TIMEOUT_SECONDS)


def _create_server_socket(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        server_socket = socket.create_server((host, port), family=family)
    except OSError as error:
        raise InputError(f"cannot listen for HTTP on {host}:{port}: {error.strerror}") from error
    server_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return server_socket
