"""Measure a model: python scripts/evaluate.py MODEL.ckpt DATA -o RESULTS"""

import argparse

import openset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("-o", "--output", help="a folder for the metrics and predictions")
    parser.add_argument("--data-root", default="data")
    parser.add_argument("--force", action="store_true")
    try:
        metrics = openset.evaluate(**vars(parser.parse_args())).metrics
    except openset.OpenSetError as error:
        parser.exit(2, f"error: {error}\n")

    for name, value in metrics.items():
        if not isinstance(value, dict):
            print(f"{name:18} {'n/a' if value is None else round(value, 4)}")


if __name__ == "__main__":
    main()
