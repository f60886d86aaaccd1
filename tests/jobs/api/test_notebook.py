import ast
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOK = Path(__file__).resolve().parents[3] / "docs/tutorial.ipynb"


@pytest.mark.slow
@pytest.mark.ray
def test_the_example_notebook_runs_in_a_kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "local")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    NotebookClient(notebook, timeout=500, resources={"metadata": {"path": tmp_path}}).execute()

    def shown(source, form):
        (cell,) = (cell for cell in notebook.cells if cell.source.startswith(source))
        return [output.data[form] for output in cell.outputs if "data" in output]

    (result,) = shown("result = ", "text/html")
    assert any("100% |" in output.get("text", "") for cell in notebook.cells for output in cell.get("outputs", ()))
    assert "Log-loss of the constant guess" in result
    aucs = ast.literal_eval(shown("linear = ", "text/plain")[-1])
    assert aucs["deepfm"] > aucs["lr"] + 0.1
    assert "user, item" in shown("model = ", "text/html")[0]
    assert "100 keys of 1" in shown("cluster = ", "text/html")[0]
