"""An MkDocs hook, which copies the source files that pages link to into the site as text.

The links then work both in a checkout and on the site, and a link to no file stays an error.
"""

import os
import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

_ROOT = Path(__file__).parents[2]
_LINK = re.compile(r"\]\(((?:\.\./)+[^)#]+)\)")


def on_files(files: Files, config: Any) -> Files:
    """Add each linked file outside `docs/` to the site."""
    linked = {
        source
        for page in files.documentation_pages()
        for link in _LINK.findall(page.content_string)
        if (source := _source(page, link))
    }
    for source in sorted(linked):
        files.append(File.generated(config, _copy(source), content=source.read_bytes()))
    return files


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """Point the links at those copies."""

    def relinked(match: re.Match[str]) -> str:
        source = _source(page.file, match[1])
        if source is None:
            return match[0]
        return (
            f"]({Path(os.path.relpath(_copy(source), Path(page.file.src_uri).parent)).as_posix()})"
        )

    return _LINK.sub(relinked, markdown)


def _source(page: File, link: str) -> Path | None:
    path = (_ROOT / "docs" / page.src_uri).parent.joinpath(link).resolve()
    return path if path.is_file() and not path.is_relative_to(_ROOT / "docs") else None


def _copy(source: Path) -> str:
    return f"source/{source.relative_to(_ROOT).as_posix()}.txt"
