"""What `TorchLearner` needs PyTorch for. Nothing imports this package until a network is used."""

try:
    import torch  # noqa: F401
except ImportError as error:
    raise ImportError('A network needs PyTorch. Run pip install ".[torch]" in your clone of ewa-engine.') from error
