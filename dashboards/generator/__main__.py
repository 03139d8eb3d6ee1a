"""Writes the dashboards: python -m dashboards.generator [FOLDER]"""

import argparse
from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from . import fleet, hooks, job

DASHBOARDS = {"fleet": fleet.build, "job": job.build, "hooks": hooks.build}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m dashboards.generator")
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).parents[1] / "json")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    encoder = JSONEncoder(sort_keys=True, indent=2)
    for name, build in DASHBOARDS.items():
        (folder / f"{name}.json").write_text(encoder.encode(build()) + "\n")


if __name__ == "__main__":
    main()
