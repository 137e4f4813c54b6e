"""Prometheus metrics. Labels never contain DICOM header values."""

from prometheus_client import Counter, Gauge, Histogram

OBJECTS_RECEIVED = Counter("lirads_objects_received", "Objects stored")
OBJECTS_REJECTED = Counter("lirads_objects_refused", "Objects rejected with a failure status")
CONNECTIONS_REJECTED = Counter(
    "lirads_senders_refused", "Connections rejected because of their address, AE title, TLS or max_associations"
)
OPEN_ASSOCIATIONS = Gauge("lirads_associations", "Open incoming associations")
ANALYSIS_SECONDS = Histogram("lirads_read_seconds", "Time to analyse a study", buckets=(2, 5, 10, 20, 40, 80, 160))
WORKER_RESTARTS = Counter("lirads_worker_restarts", "Restarts of a worker process")
RECEIVER_RESTARTS = Counter("lirads_receiver_restarts", "Restarts of a receiver process")
DELIVERY_FAILURES = Counter("lirads_delivery_failures", "Failed delivery attempts", ["destination"])
STUDIES_BY_STATE = Gauge("lirads_studies", "Studies in the database", ["state"])
OBJECTS_UNDELIVERED = Gauge("lirads_objects_undelivered", "Undelivered result objects", ["destination", "state"])
DISK_FREE_BYTES = Gauge("lirads_disk_free_bytes", "Free space in the data directory")
STUDIES_WITH_PROBLEMS = Gauge("lirads_studies_with_problems", "Studies with a problem that nobody has acknowledged")
READY = Gauge("lirads_ready", "1 if /readyz answers 200, and otherwise 0")
DEVICE = Gauge("lirads_device_info", "1 for the device that runs this host's models", ["device"])
ALERT_FAILURES = Counter("lirads_alert_failures", "Failed attempts to send alerts", ["channel"])
