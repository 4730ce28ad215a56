"""The optional parts of the install."""

from importlib.util import find_spec

from epochq.controller.errors import BadInput

_MODULES = {
    "gym": ("gymnasium",),
    "web": ("starlette", "uvicorn"),
    "plot": ("matplotlib",),
    "mcap": ("mcap",),
    "dask": ("distributed",),
}


def need(extra: str) -> None:
    """Raise, with the install line, unless an extra is installed."""
    for module in _MODULES[extra]:
        if not find_spec(module):
            raise BadInput(f'this needs {module}; in your copy of epochq run: pip install ".[{extra}]"')
