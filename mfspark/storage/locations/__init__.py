"""Files and folders. `hadoop.locate` finds one as Spark would."""

from mfspark.storage.locations.base import Location
from mfspark.storage.locations.local import Local

__all__ = ["Local", "Location"]
