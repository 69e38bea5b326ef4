"""`python -m spl_uad_hf`, which is also how `accelerate launch -m` starts a command."""

import sys

from spl_uad_hf.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
