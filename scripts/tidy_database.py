"""Usage: tidy_database.py BUILD_FOLDER

Writes BUILD_FOLDER/tidy/compile_commands.json with one command for each .cpp file, because clang-tidy checks
a file once per command and cannot read nvcc's. Prints the generated files that stand for .cu sources.
"""

import json
import sys
from pathlib import Path


def main(build: Path) -> None:
    commands: dict[Path, dict[str, str]] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        if entry["file"].endswith(".cpp"):
            commands.setdefault(Path(entry["file"]), entry)
    (build / "tidy").mkdir(exist_ok=True)
    (build / "tidy/compile_commands.json").write_text(json.dumps(list(commands.values()), indent=2))
    for source in commands:
        if source.name.endswith(".cu.cpp"):
            print(build / source.resolve().relative_to(build.resolve()))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
