"""Bring the README and the examples into the site, so that the same links work there and in a checkout."""

from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parent.parent


def on_files(files, config):
    readme = (ROOT / "README.md").read_text("utf-8").replace("](docs/", "](")
    files.append(File.generated(config, "index.md", content=readme))
    for example in (ROOT / "examples").glob("*.py"):
        files.append(File.generated(config, f"examples/{example.name}", abs_src_path=str(example)))
    return files


def on_page_markdown(markdown, **_):
    return markdown.replace("](../examples/", "](examples/")
