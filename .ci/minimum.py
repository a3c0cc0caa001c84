"""Print pip constraints that pin each dependency to the lowest version that pyproject.toml allows."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
for requirement in project["dependencies"] + extras["cloud"] + extras["image"] + extras["tfrecord"]:
    print(re.sub(r"(\[.*\])?>=", "==", requirement))
