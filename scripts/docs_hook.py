"""Lets the manual link to any file of the repository, on the site as in a checkout.

MkDocs knows only docs/. This hook gives a page to each other file or folder that a page links to,
and points the links there. A link to nothing is left for MkDocs to report.
"""

import os
import posixpath
import re
from collections.abc import Callable
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
TOP_PAGES = {
    ROOT / "README.md": "index.md",
    ROOT / "CHANGELOG.md": "changelog.md",
    ROOT / "CONTRIBUTING.md": "contributing.md",
}
LANGUAGES = {".cu": "cuda", ".cuh": "cuda", ".h": "c", ".hpp": "cpp", ".txt": "text", "": "sh"}
BUILD_PRODUCTS = re.compile(r"\..*|__pycache__|build|dist|.*\.(egg-info|o|so|pyd|pyc)")
CODE_OR_LINK = re.compile(r"(?ms)^(`{3,}).*?^\1$|`[^`\n]*`|\]\((?![a-z]+:)(?P<path>[^)#\s]+)")


def page_for(path: Path) -> str:
    if path.is_file() and path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    if path in TOP_PAGES:
        return TOP_PAGES[path]
    path = path.parent if path.name == "README.md" else path
    return f"repository/{path.relative_to(ROOT).as_posix()}.md"


def relink(text: str, folder: Path, page: str, found: Callable[[Path], object]) -> str:
    """Point the links of a text from `folder` at pages of the site, and tell `found` of each."""

    def replace(match: re.Match[str]) -> str:
        if not match["path"]:
            return match[0]
        target = Path(os.path.normpath(folder / match["path"]))
        if not target.exists() or not target.is_relative_to(ROOT):
            return match[0]
        found(target)
        return "](" + posixpath.relpath(page_for(target), posixpath.dirname(page) or ".")

    return CODE_OR_LINK.sub(replace, text)


def folder_text(folder: Path) -> str:
    readme = folder / "README.md"
    lines = [f"# {folder.relative_to(ROOT).as_posix()}", ""]
    if readme.exists():
        lines = [readme.read_text("utf-8"), "## Files", ""]
    for path in sorted(folder.iterdir()):
        if path != readme and not BUILD_PRODUCTS.fullmatch(path.name):
            lines.append(f"- [`{path.name}{'/' * path.is_dir()}`]({path.name})")
    return "\n".join(lines)


def source_text(path: Path) -> str:
    """Source files would crowd the manual's own pages out of the search results."""
    language = LANGUAGES.get(path.suffix, path.suffix[1:])
    code = path.read_text("utf-8", errors="replace")
    title = path.relative_to(ROOT).as_posix()
    return f"---\nsearch:\n  exclude: true\n---\n\n# `{title}`\n\n````{language}\n{code}````\n"


def unescape_pipes(row: str) -> str:
    return re.sub(r"`[^`]*`", lambda code: code[0].replace(r"\|", "|"), row)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    wanted = [*TOP_PAGES, ROOT / "examples"]
    for file in files.documentation_pages():
        relink(file.content_string, (DOCS / file.src_uri).parent, file.src_uri, wanted.append)
    while wanted:
        path = wanted.pop()
        page = page_for(path)
        if files.get_file_from_path(page):
            continue
        if path.name == "README.md" and path not in TOP_PAGES:
            path = path.parent
        if path.is_dir():
            text = relink(folder_text(path), path, page, wanted.append)
        elif path.suffix == ".md":
            text = relink(path.read_text("utf-8"), path.parent, page, wanted.append)
        else:
            text = source_text(path)
        files.append(File.generated(config, page, content=text))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    # GitHub needs a pipe in a table's code to be escaped, and MkDocs would show the backslash.
    markdown = re.sub(r"(?m)^\|.*", lambda row: unescape_pipes(row[0]), markdown)
    if page.file.generated_by:
        return markdown
    name = page.file.src_uri
    return relink(markdown, (DOCS / name).parent, name, lambda _: None)
