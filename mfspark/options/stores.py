"""Options of scheduled retraining."""

from typing import Annotated, Literal

from annotated_types import Interval

from mfspark.errors import InputError
from mfspark.options.als import AlsJob
from mfspark.options.base import Name, Options, Share, flag_name, option
from mfspark.options.decomposition import PcaJob, SvdJob

_FITS: dict[str, type[AlsJob | PcaJob | SvdJob]] = {"als": AlsJob, "pca": PcaJob, "svd": SvdJob}


class Publishing(Options):
    """What to retrain, and how to publish it."""

    job: Literal["als", "pca", "svd"] = option("als", "the kind of model")
    run_id: Name | None = option(None, "names the run; repeating a published one does nothing", "NAME")
    keep: Annotated[int, Interval(ge=1, le=100_000)] = option(10, "versions to keep", "N")
    keep_days: Annotated[float, Interval(ge=0, le=1e5)] | None = option(
        None, "also drop versions older than this", "DAYS"
    )
    max_shrink: Share = option(0.3, "reject data that lost more than this share of its rows, users or items", "SHARE")
    cold: bool = option(False, "start afresh, and choose the automatic settings again")
    force: bool = option(False, "publish even if a gate fails")
    dry_run: bool = option(False, "train and check, but publish nothing")


class RetrainJob(PcaJob, AlsJob, Publishing):
    """The options of `retrain`: those of every kind of model, of which only one kind's may be given."""

    rank: int | None = option(None, "factors a user and item (default: 64), or components to keep", "K")  # type: ignore[assignment]

    def check(self) -> None:
        applicable = {field.name for group in (type(self.fit), Publishing) for field in group.fields()}
        for field in RetrainJob.fields():
            if field.name not in applicable and getattr(self, field.name) != field.default:
                raise InputError(
                    f"{flag_name(field.name)} doesn't apply to this kind of model. Drop it, or change --job."
                )

    @property
    def fit(self) -> AlsJob | PcaJob | SvdJob:
        """The options of the job that trains the model."""
        return self.only(_FITS[self.job])


class VersionsJob(Options):
    """The options of `versions`."""

    rollback: Name | bool = option(False, "make this version current; the one before by default", "[ID]")
