"""The entries of the converter's table, one module for each family of operators. Importing this enters them all."""

import pkgutil
from importlib import import_module

for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
