"""link.py FOLDER NAME=TARGET...: makes symbolic links, which may dangle until the build has run."""

import sys
from pathlib import Path

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
for pair in sys.argv[2:]:
    name, target = pair.split("=")
    (folder / name).unlink(missing_ok=True)
    (folder / name).symlink_to(target)
