"""What each signal adds to a score. docs/recall.md says what they are."""

# Set by hand, as the first pass only has to keep the evidence among its candidates.
FIRST_PASS = {
    "match": 1.0,
    "near a match": 0.15,
    "best in its conversation": 0.3,
    "keywords in its conversation": 0.1,
    "speaker": 2.0,
    "user": 1.0,
    "personal": 0.8,
    "says when": 1.0,
    "date": 4.0,
    "speaks of the date": 2.0,
}

# Fitted by bench/fit.py, with a column for each of the means that an embedder may allow.
MEANS = ("keywords", "vectors", "tokens")
WEIGHTS = {
    "words": (0.16, 0.28, 0.29),
    "words around it": (0.62, 0.53, 0.60),
    "words in its conversation": (0.00, 0.08, 0.17),
    "coverage": (1.30, 0.64, 1.12),
    "keywords in its conversation": (0.31, 0.20, 0.15),
    "meaning anywhere": (0.00, 0.27, 0.14),
    "distinct meaning": (0.33, 0.45, 0.30),
    "answers a match": (0.18, 0.24, 0.22),
    "speaker": (2.40, 2.08, 2.08),
    "user": (1.03, 1.04, 1.05),
    "personal": (0.99, 1.27, 1.18),
    "brief": (0.60, 0.26, 0.24),
    "early": (0.58, 0.74, 0.67),
    "says when": (1.38, 1.37, 1.32),
    "date": (3.05, 3.02, 2.91),
    "speaks of the date": (1.34, 1.34, 1.01),
}
