"""PySpark's worker daemon for local mode, with the slow imports done once, before it forks."""

import gc
import importlib
import sys
from pathlib import Path


def serve() -> None:
    """Import what tasks need, and then hand over to PySpark's daemon."""
    # A pip install has the same code unzipped beside the zip file, with its bytecode; the zip is compiled each time.
    for entry in [Path(entry) for entry in sys.path if entry.endswith("/pyspark/python/lib/pyspark.zip")]:
        if (entry.parents[2] / "__init__.py").exists() and str(entry.parents[3]) in sys.path:
            sys.path.remove(str(entry))
    daemon = importlib.import_module("pyspark.daemon")
    importlib.import_module("pandas")  # Arrow imports it at its first array.
    importlib.import_module("mfspark.decomposition.matrix")
    importlib.import_module("mfspark.als.starts")
    importlib.import_module("mfspark.engines.shared_disk")
    importlib.import_module("numba.core.registry").cpu_target.target_context.refresh()
    gc.freeze()  # Or each worker would walk, and so copy, all of this at its first collection.
    daemon.manager()


if __name__ == "__main__":
    serve()
