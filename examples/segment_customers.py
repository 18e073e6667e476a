"""Find the groups in a customer table, with k chosen from the data, and draw them in segments.png."""

import sys
from pathlib import Path

import xkmeans

path = sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_name("customers.csv")

segments = xkmeans.cluster_table(path, random_state=0)
print(segments)
print(f"\nThe elbow is at k={segments.choice.elbow}.")

numbers = [name for name in segments.columns if segments.centers[name].dtype == float]
figure = segments.plot("overview", columns=numbers[-2:] if len(numbers) > 1 else None)
figure.savefig("segments.png")
