"""The `moe-conform` command: the native program, told which Python runs adapters."""

import os
import shutil
import signal
import sys
from typing import NoReturn

from . import PREFIX

PROGRAM = PREFIX / "bin" / "moe-conform"


def _own_name() -> str:
    """What a rerun command must start with."""
    script = sys.argv[0]
    # Under `python -m`, pip's script may be missing, or belong to another installation.
    if script.endswith("__main__.py") or not os.path.exists(script):
        return str(PROGRAM)
    return "moe-conform" if shutil.which("moe-conform") == script else script


def main() -> NoReturn:
    os.environ["MOE_CONFORM_PYTHON"] = sys.executable
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(PROGRAM, [_own_name(), *sys.argv[1:]])


if __name__ == "__main__":
    main()
