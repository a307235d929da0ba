"""The dashboard's metrics, computed from a sample of at most `MAX_SAMPLE_SIZE` requests."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from django.db.models import Max, QuerySet
from django.db.models.expressions import RawSQL
from django.utils import timezone

from agents.admin.formatters import get_elapsed_ms
from conversation.entries import Usage
from conversation.models import Request, Status

MAX_SAMPLE_SIZE = 10_000
BOUNDARY_ROWS = 100  # requests admitted concurrently may get their ids in any order
# Selects one id per stride, at a hashed offset, so that periodic traffic does not bias the sample.
_SAMPLE_IDS_SQL = "SELECT id + abs(hashint8(id)::bigint) %% %s FROM generate_series(%s::bigint, %s, %s) AS id"


class Window(NamedTuple):
    """A time range of `bucket_count` buckets, each `step` long."""

    label: str
    bucket_count: int
    step: timedelta
    date_format: str

    def get_start(self, now: datetime) -> datetime:
        """Return the window's start, such that the last bucket contains `now` and buckets align to local time."""
        local = timezone.localtime(now)
        since_midnight = local - local.replace(hour=0, minute=0, second=0, microsecond=0)
        return local - since_midnight % self.step - self.step * (self.bucket_count - 1)


WINDOWS = {
    "1h": Window("last hour", 30, timedelta(minutes=2), "H:i"),
    "24h": Window("last 24 hours", 24, timedelta(hours=1), "H:i"),
    "7d": Window("last 7 days", 28, timedelta(hours=6), "D H:i"),
    "30d": Window("last 30 days", 30, timedelta(days=1), "M j"),
}


@dataclass(frozen=True)
class RequestSample:
    """Sampled requests. Each row represents `stride` requests, so counts and sums are estimates."""

    rows: Sequence[Any]
    stride: int = 1

    @property
    def turn_count(self) -> int:
        """Return the number of requests."""
        return len(self.rows) * self.stride

    @property
    def error_count(self) -> int:
        """Return the number of failed requests."""
        return self.count_matching("status", Status.ERROR)

    @property
    def tokens(self) -> float:
        """Return the sum of input and output tokens."""
        return self.sum_field("input_tokens") + self.sum_field("output_tokens")

    @property
    def cost(self) -> float:
        """Return the cost in US dollars."""
        return self.sum_field("cost")

    @property
    def cached_tokens(self) -> float:
        """Return the number of input tokens read from the prompt cache."""
        return self.sum_field("cached_tokens")

    @property
    def cache_saving(self) -> float:
        """Return the US dollars saved by the prompt cache."""
        return self.sum_field("cache_saving")

    def count_matching(self, field: str, value: object) -> int:
        """Return the number of requests whose `field` equals `value`."""
        return sum(getattr(row, field) == value for row in self.rows) * self.stride

    def sum_field(self, field: str) -> float:
        """Return the sum of `field`."""
        return float(sum(getattr(row, field) for row in self.rows) * self.stride)

    def get_latency_ms(self, fraction: float = 0.5) -> float | None:
        """Return the `fraction` quantile of the completed requests' durations."""
        completed = (row for row in self.rows if row.status == Status.DONE)
        return get_quantile((get_elapsed_ms(row.created_at, row.finished_at) for row in completed), fraction)

    def get_first_token_ms(self, fraction: float = 0.5) -> float | None:
        """Return the `fraction` quantile of the time to first token."""
        return get_quantile((row.first_token_ms for row in self.rows), fraction)

    def group_by[K: Hashable](self, key: Callable[[Any], K]) -> dict[K, RequestSample]:
        """Split the sample by `key`, with the largest group first."""
        groups = defaultdict(list)
        for row in self.rows:
            groups[key(row)].append(row)
        return {
            name: RequestSample(groups[name], self.stride)
            for name in sorted(groups, key=lambda name: -len(groups[name]))
        }


def get_quantile(values: Iterable[float | None], fraction: float) -> float | None:
    """Return the nearest-rank quantile of `values`, ignoring None. Return None if there is no value."""
    ordered = sorted(value for value in values if value is not None)
    return ordered[math.ceil(fraction * len(ordered)) - 1] if ordered else None


def sample_requests(requests: QuerySet[Request], since: datetime) -> RequestSample:
    """Sample the `requests` created from `since` on. Ids increase with time, so the period is a range of ids."""
    earliest = Request.objects.filter(created_at__gte=since).order_by("created_at").values_list("pk", flat=True)
    first_id = min(earliest[:BOUNDARY_ROWS], default=None)
    if first_id is None:
        return RequestSample([])
    last_id = Request.objects.aggregate(last=Max("pk", default=first_id))["last"]
    stride = max(math.ceil((last_id - first_id + 1) / MAX_SAMPLE_SIZE), 1)
    sampled = requests.filter(
        pk__in=RawSQL(_SAMPLE_IDS_SQL, [stride, first_id, last_id, stride]), created_at__gte=since
    )
    fields = ("status", "error_code", "feedback", "first_token_ms", *Usage.__struct_fields__)
    return RequestSample(
        list(sampled.values_list("created_at", "finished_at", "session__target_key", *fields, named=True)), stride
    )
