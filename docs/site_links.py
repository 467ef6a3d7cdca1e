"""MkDocs hooks that put the README, and the files that pages link to, into the site."""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parents[1]
_LINK = re.compile(r"(?<=\]\()[^)#:]+(?=[)#])")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pages = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
    linked = {
        (page.parent / target).resolve()
        for page in pages
        for target in _LINK.findall(page.read_text(encoding="utf-8"))
    }
    for path in {pages[0], *linked}:
        if path.is_file() and not files.get_file_from_path(_in_site(path)):
            files.append(File.generated(config, _in_site(path), abs_src_path=str(path)))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    source, here = Path(str(page.file.abs_src_path)).parent, posixpath.dirname(page.file.src_uri)
    return _LINK.sub(
        lambda link: posixpath.relpath(_in_site((source / link[0]).resolve()), here), markdown
    )


def _in_site(path: Path) -> str:
    name = path.relative_to(ROOT).as_posix()
    return "index.md" if name == "README.md" else name.removeprefix("docs/")
