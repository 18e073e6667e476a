"""Cluster documents by their words, and print each cluster's top words.

It takes the lines of a text file that you name, or else the docstrings of NumPy's functions.
"""

import sys
from pathlib import Path

import numpy
from sklearn.feature_extraction.text import TfidfVectorizer

import xkmeans

if len(sys.argv) > 1:
    documents = Path(sys.argv[1]).read_text("utf-8").splitlines()
else:
    modules = numpy, numpy.fft, numpy.linalg, numpy.random
    members = [getattr(module, name) for module in modules for name in sorted(module.__all__)]
    documents = [member.__doc__ or "" for member in members if callable(member)]

vectorizer = TfidfVectorizer(stop_words="english", token_pattern=r"[^\W\d_]{3,}", sublinear_tf=True, max_df=0.3)
X = vectorizer.fit_transform(documents)  # It is sparse, and stays so.
X = X[X.getnnz(axis=1) > 0]  # An empty document would only get the label -1, and a warning.
fit = xkmeans.kmeans(X, 8, metric="cosine", random_state=0)

words = vectorizer.get_feature_names_out()
for label, (center, size) in enumerate(zip(fit.centers, fit.sizes, strict=True)):
    print(f"cluster {label}, {size} documents:", ", ".join(words[center.argsort()[::-1][:8]]))
