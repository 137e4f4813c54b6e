"""Runs the command line in the test's process."""

from typer.testing import CliRunner

from dicom_node.cli.app import app
from dicom_node.cli.output import console

console.width = 200


def run_command(*arguments, environment=None):
    variables = (environment or {}) | {"COLUMNS": str(console.width)}
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, env=variables)
