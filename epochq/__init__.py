"""Real-time Q-learning for robots: one cheap step each tick, and the expensive sweep during the reset.

The public names are listed in __init__.pyi. They load on first use,
so that a command pays only for what it needs.
"""

import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
