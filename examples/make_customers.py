"""Write customers.csv: 300 synthetic customers of a shop, drawn from five made-up groups. None is a real person."""

import csv
from pathlib import Path

import numpy as np

# Customers, and their usual age, income and spending score.
GROUPS = [(45, 47, 27, 21), (45, 24, 27, 78), (100, 44, 58, 50), (55, 50, 92, 19), (55, 32, 92, 80)]

rng = np.random.default_rng(11)
people = np.concatenate([rng.normal(usual, (5, 7, 7), (count, 3)) for count, *usual in GROUPS])
people = rng.permutation(people).round().clip((18, 10, 1), (80, 150, 100)).astype(int)

with Path(__file__).with_name("customers.csv").open("w", newline="") as file:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(["CustomerID", "Gender", "Age", "Income", "Score"])
    for number, person in enumerate(people, 1):
        writer.writerow([f"{number:04}", rng.choice(["Female", "Male"]), *person])
