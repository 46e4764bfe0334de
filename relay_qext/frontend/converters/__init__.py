"""The entries of the converter's table, by family of operators. Importing this package registers them all."""

import pkgutil
from importlib import import_module

for _module in pkgutil.walk_packages(__path__, prefix=f"{__name__}."):
    import_module(_module.name)
