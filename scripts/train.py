"""`openset train` as a script, with all its flags, for a debugger or a job launcher.

python scripts/train.py DATA -c configs/photos-frozen.yaml -o MODEL.ckpt
"""

import sys

from openset.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
