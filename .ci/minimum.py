"""Print pip constraints that pin each dependency to the lowest version that pyproject.toml allows."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
tested = [requirement for name in ("cloud", "image", "json", "parquet", "tfrecord") for requirement in extras[name]]
for requirement in project["dependencies"] + tested:
    print(re.sub(r"(\[.*\])?>=", "==", requirement))
