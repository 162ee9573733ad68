"""The example notebook runs as it is printed."""

import os
import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from tests.studies import ROOT


@pytest.mark.slow
def test_the_notebook_goes_from_a_class_to_a_column_wide_pdf_in_under_30_lines(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    notebook = nbformat.read(ROOT / "examples" / "notebook.ipynb", as_version=4)
    NotebookClient(notebook, timeout=1200, extra_arguments=["--HistoryManager.enabled=False"]).execute()
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert sum(len(cell.source.splitlines()) for cell in cells) < 30
    assert "mad" in cells[1].outputs[-1]["data"]["text/plain"]
    assert "image/png" in cells[2].outputs[-1]["data"]
    pdf = Path("mad.pdf").read_bytes()
    assert float(re.search(rb"/MediaBox \[ 0 0 (\S+)", pdf)[1]) == 3.25 * 72
    assert b"/Type3" not in pdf
