"""Choose k for 14 points, and draw the elbow and the silhouette in choose_k.png."""

import numpy as np

import xkmeans

x = [-39, -22, -40, -33, -28, -5, 12, 9, 26, 28, 35, 37, 29, 0]
y = [32, 38, 23, 37, 37, -1, 1, -11, 31, 25, 30, 23, 29, 0]

choice = xkmeans.choose_k(np.column_stack([x, y]), range(1, 8), random_state=0)
print(choice.table.round(3).to_string(index=False))
print(f"\nk={choice.k} has the highest silhouette, with SSE {choice.best.inertia:.2f}. The elbow is at {choice.elbow}.")

left, right = choice.plot()
left.figure.savefig("choose_k.png")
