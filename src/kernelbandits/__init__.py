"""Contextual bandits for wide, messy tables, and optimisation of noisy experiments."""

import lazy_loader

# The names in `__init__.pyi` are imported on first use, which keeps `--help` fast.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__.remove("OptunaSampler")  # it needs an extra, which `import *` must not require
