"""Base learners: each fits weights to one task, pulled towards phi. `base.py` gives their interface."""

# The file of each learner. The package's exports and `load` both look here, and import a file only when it is needed.
LEARNER_FILES = {
    "GibbsLearner": "gibbs",
    "RLMLearner": "rlm",
    "SGDLearner": "sgd",
    "SGLDLearner": "sgld",
    "TorchLearner": "network",
}
