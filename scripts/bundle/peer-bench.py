#!/usr/bin/env python3
"""Times moe-conform's benchmark cases and the same work in PyTorch, and prints the ratios."""

import sys

from peer_bench.command_line import main

if __name__ == "__main__":
    sys.exit(main())
