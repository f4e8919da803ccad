"""Reruns the papers' experiments beside their peers, prints the tables and draws the figures."""

import argparse
from pathlib import Path

from papers import echo_state, eigenvectors, kalman_tuning, measured, sparse_rrc

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--figures", type=Path, default=Path(__file__).parents[1] / "docs" / "figures")
    parser.add_argument("--silverbox", type=Path, help="SNLS80mV.csv of the Silverbox benchmark")
    parser.add_argument("--order-book", type=Path, help="a LOBSTER order book file")
    arguments = parser.parse_args()
    arguments.figures.mkdir(parents=True, exist_ok=True)
    if arguments.silverbox:
        print(measured.silverbox(arguments.silverbox), end="\n\n", flush=True)
    if arguments.order_book:
        print(measured.order_book(arguments.order_book), end="\n\n", flush=True)
    for experiment in (sparse_rrc, echo_state, kalman_tuning, eigenvectors):
        print(experiment.run(arguments.figures), end="\n\n", flush=True)
