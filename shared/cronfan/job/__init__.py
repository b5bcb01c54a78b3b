"""A job. Its methods lie in one class for each kind of use."""

from cronfan.job.enqueueing import Enqueued
from cronfan.job.job import Job
from cronfan.job.reading import ItemInfo

__all__ = ["Enqueued", "ItemInfo", "Job"]
