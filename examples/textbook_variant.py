"""K-means as many courses teach it, beside the default, over gender, age, income and spending score.

The textbook variant starts from random rows, assigns by Manhattan distance, updates by the mean and scales nothing.
"""

from pathlib import Path

import pandas as pd

import xkmeans

customers = pd.read_csv(Path(__file__).with_name("customers.csv"))
columns = ["Gender", "Age", "Income", "Score"]

textbook = xkmeans.cluster_table(
    customers,
    4,
    columns=columns,
    scale="none",
    init="random",
    metric="manhattan",
    center="mean",
    refine=False,
    random_state=0,
)
default = xkmeans.cluster_table(customers, 4, columns=columns, random_state=0)

for name, result in [("Textbook", textbook), ("Default", default)]:
    print(f"{name}:\n{result.profile[['size', *columns]].round(1)}\n")
print("Customers in each pair of clusters:")
print(pd.crosstab(textbook.labels.rename("textbook"), default.labels.rename("default")))
