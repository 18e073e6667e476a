"""Cluster documents by their words, and print each cluster's top words.

It takes the lines of a text file that you name, or else the paragraphs of this project's manual.
"""

import sys
from pathlib import Path

from sklearn.feature_extraction.text import TfidfVectorizer

import xkmeans

if len(sys.argv) > 1:
    documents = Path(sys.argv[1]).read_text("utf-8").splitlines()
else:
    pages = sorted(Path(__file__).parents[1].glob("docs/*.md"))
    documents = [paragraph for page in pages for paragraph in page.read_text("utf-8").split("\n\n")]

vectorizer = TfidfVectorizer(stop_words="english", token_pattern=r"[^\W\d_]{3,}", sublinear_tf=True)
X = vectorizer.fit_transform(documents)  # It is sparse, and stays so.
X = X[X.getnnz(axis=1) > 0]  # An empty document would only get the label -1, and a warning.
fit = xkmeans.kmeans(X, 8, metric="cosine", random_state=0)

words = vectorizer.get_feature_names_out()
for label, (center, size) in enumerate(zip(fit.centers, fit.sizes, strict=True)):
    print(f"cluster {label}, {size} documents:", ", ".join(words[center.argsort()[::-1][:8]]))
