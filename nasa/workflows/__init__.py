"""One workflow for each verb: score, decide, align, evaluate, gate, export and study."""
