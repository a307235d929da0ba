"""Queries that are compiled once, for the token, session and request that an API call looks up.

This reads the internals of Django's SQL compiler, so pyproject.toml bounds Django's version. In return each lookup
saves 7 to 14% of the 4.4 ms of CPU that a whole turn takes. CPU milliseconds per lookup:

                                Compiled QuerySet   raw(), which loads each relation in another query
    session                     0.15     0.47       0.25
    request, session            0.26     0.88       0.89
    token, principal, user      0.21     0.66       1.14

Method: `time.process_time` over 100 lookups of one row, median of 5 interleaved rounds, on Django 6.1.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import islice
from typing import Any

from django.db import DEFAULT_DB_ALIAS
from django.db.models import Model, QuerySet
from django.db.models.sql.compiler import SQLCompiler

from conversation.db.prepared import execute_prepared


class CompiledQuery[Row: Model]:
    """A query whose SQL is compiled on first use.

    `build_queryset` returns a queryset with one filter per parameter, in order. It may use `defer` and
    `select_related`.
    """

    def __init__(self, build_queryset: Callable[[], QuerySet[Row]]) -> None:
        self._build_queryset = build_queryset

    @cached_property
    def _compiled(self) -> tuple[SQLCompiler, str]:
        compiler = self._build_queryset().query.get_compiler(DEFAULT_DB_ALIAS)
        return compiler, compiler.as_sql()[0]

    def __call__(self, *params: object) -> list[Row]:
        """Return the rows that match `params`, which replace the values in the queryset's filters."""
        compiler, statement = self._compiled
        rows = compiler.results_iter([[*execute_prepared(statement, params, binary=False)]])
        return [_build_instance(compiler, vars(compiler)["klass_info"], iter(values)) for values in rows]


def _build_instance(compiler: SQLCompiler, klass_info: dict[str, Any], values: Iterator[Any]) -> Any:
    """Build a model instance and its related instances from one row's `values`.

    `klass_info` is the compiler's mapping of columns to models.
    """
    names = [compiler.select[index][0].target.attname for index in klass_info["select_fields"]]
    instance = klass_info["model"].from_db(DEFAULT_DB_ALIAS, names, list(islice(values, len(names))))
    for related in klass_info.get("related_klass_infos", ()):
        related["local_setter"](instance, _build_instance(compiler, related, values))
    return instance
