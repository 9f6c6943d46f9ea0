"""Becomes the user's adapter when it is imported.

An adapter's functions are pickled under this module's name, so a `spawn` process finds them too.
"""

import importlib.util
import os
import sys

_spec = importlib.util.spec_from_file_location(__name__, os.environ.get("MOE_CONFORM_ADAPTER"))
if _spec is None or _spec.loader is None:
    raise ImportError("MOE_CONFORM_ADAPTER does not name a Python file")
_module = sys.modules[__name__] = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(_module)
