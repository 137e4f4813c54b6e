"""The layout of the data directory."""

import shutil
from pathlib import Path

BYTES_PER_GB = 1e9


class DataDirectory:
    """The part of a store that needs no database, and can therefore be passed to a receiver process."""

    def __init__(self, data_directory: Path) -> None:
        self.data_directory = data_directory.resolve()
        self.scratch_directory = self.data_directory / "scratch"
        self._studies_directory = self.data_directory / "studies"

    @property
    def free_gb(self) -> float:
        return shutil.disk_usage(self.data_directory).free / BYTES_PER_GB

    def get_study_directory(self, study_key: str) -> Path:
        return self._studies_directory / study_key

    def get_result_directory(self, run_id: str) -> Path:
        return self.data_directory / "results" / run_id
