"""`openset evaluate` as a script, with all its flags, for a debugger or a job launcher.

python scripts/evaluate.py MODEL.ckpt DATA -o RESULTS
"""

import sys

from openset.cli import main

if __name__ == "__main__":
    main(["evaluate", *sys.argv[1:]])
