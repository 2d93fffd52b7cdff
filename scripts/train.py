"""Train a model: python scripts/train.py DATA -c configs/photos-frozen.yaml -o MODEL.ckpt

`openset train` does the same and has a flag for every setting. Copy this file to go your own way.
"""

import argparse
import logging

import openset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("-c", "--config")
    parser.add_argument("-o", "--output", default="checkpoints/model.ckpt")
    parser.add_argument("--known", help="train on these classes only: A,B,...")
    parser.add_argument("--data-root")
    parser.add_argument("--resume", action="store_true")
    parser.add_argument("--force", action="store_true")
    arguments = {name: value for name, value in vars(parser.parse_args()).items() if value}

    logging.basicConfig(format="%(message)s")
    logging.getLogger("openset").setLevel(logging.INFO)
    try:
        openset.train(**arguments)
    except openset.OpenSetError as error:
        parser.exit(2, f"error: {error}\n")


if __name__ == "__main__":
    main()
