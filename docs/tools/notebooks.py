"""Execute the notebooks in place: python docs/tools/notebooks.py [NAME ...]

Progress and notes, which go to standard error and name temporary folders, are left out.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import nbclient
import nbformat

FOLDER = Path(__file__).parents[2] / "notebooks"


def executed(path: Path) -> Any:
    """Return a notebook with its cells run, in an empty folder."""
    notebook = nbformat.read(path, 4)
    with tempfile.TemporaryDirectory() as folder:
        nbclient.execute(notebook, folder, record_timing=False, timeout=900)
    return notebook


def main(names: list[str]) -> None:
    """Execute and store the named notebooks, or all of them."""
    for path in [FOLDER / f"{name}.ipynb" for name in names] or sorted(FOLDER.glob("*.ipynb")):
        notebook = executed(path)
        for cell in notebook.cells:
            if "outputs" in cell:
                cell.outputs = [one for one in cell.outputs if one.get("name") != "stderr"]
        nbformat.write(notebook, path)


if __name__ == "__main__":
    main(sys.argv[1:])
