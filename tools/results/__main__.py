"""Rerun the documented evaluations, and regenerate their tables and figure.

python -m tools.results            every run; needs the trace extra
python -m tools.results 'moving*'  the runs that match, on the paths files generated before
python -m tools.results ''         no run: only regenerate the tables and the figure
"""

import shutil
import sys
from fnmatch import fnmatch

from tools.results.figure import render_rate_curves
from tools.results.pages import PAGES, fill_tables
from tools.results.runs import RESULTS_DIRECTORY, ROOT, RUNS, execute_run

work_directory = ROOT / "runs/results"
patterns = sys.argv[1:]
if not patterns and work_directory.exists():
    shutil.rmtree(work_directory)
work_directory.mkdir(parents=True, exist_ok=True)
for name in RUNS:
    if any(fnmatch(name, pattern) for pattern in patterns or ["*"]):
        csv_text = execute_run(name, work_directory).read_text("utf-8")
        (RESULTS_DIRECTORY / f"{name}.csv").write_text(csv_text, "utf-8")
for page in PAGES:
    page.write_text(fill_tables(page.read_text("utf-8")), "utf-8")
(ROOT / "docs/rate-curve.svg").write_bytes(render_rate_curves())
