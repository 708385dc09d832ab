"""embed.py NAME INPUT OUTPUT: writes a text file as a C string."""

import json
import sys
from pathlib import Path

name, source, output = sys.argv[1:]
lines = Path(source).read_text().splitlines(keepends=True)
body = "\n".join("\t" + json.dumps(line) for line in lines)
Path(output).write_text(f"static const char {name}[] =\n{body};\n")
