"""Reading a model's files and scoring a user need no Spark."""

import subprocess
import sys
from pathlib import Path

import numpy as np

from support import Saved, best

STORE = Path(__file__).parents[1] / "released/format-1/store"
PROGRAM = """
import sys
sys.modules["pyspark"] = sys.modules["py4j"] = None
import pyarrow as pa
from mfspark.data.block import RatingBlock
from mfspark.data.ids import IdIndex
from mfspark.options.als import Recommend
from mfspark.scoring.metadata import FACTOR_TABLES, AlsMetadata
from mfspark.scoring.recommender import BlockRecommender
from mfspark.storage.locations import Local
from mfspark.storage.models import ModelFolder

folder = ModelFolder.open(Local(sys.argv[1]))
model = AlsMetadata.from_json(folder.document)
users, items = map(folder.read, FACTOR_TABLES, model.sizes)
history = RatingBlock.empty(pa.int64(), pa.int64())
options = Recommend(top=5)
recommender = BlockRecommender(model=model, options=options, user_factors=users, events=history, item_slabs=[items])
print(*next(recommender.recommend(IdIndex.encode(pa.array([7]))[0])).lists.ids.to_pylist())
"""


def test_one_user_is_scored_in_a_process_that_cannot_import_spark():
    listed = subprocess.run([sys.executable, "-c", PROGRAM, STORE], capture_output=True, text=True, check=True).stdout
    expected = best(Saved.at(max((STORE / "versions").iterdir())).scores[7], 5)
    np.testing.assert_array_equal(np.array(listed.split(), int), expected)
