"""Settings for OpenTelemetry tracing."""

from pydantic import AliasChoices, Field

from conversation.conf import Settings


class TelemetrySettings(Settings):
    """Whether spans are recorded, where they are exported, and whether they include conversation text."""

    telemetry: bool | None = None  # None: when an OTLP endpoint is named
    telemetry_text: bool = False
    otlp_endpoint: str = Field(
        "", validation_alias=AliasChoices("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
    )

    @property
    def exports(self) -> bool:
        """Whether Matrix sets up an exporter itself. With TELEMETRY on, the project's provider gets the spans."""
        return self.telemetry is None and bool(self.otlp_endpoint)

    @property
    def is_on(self) -> bool:
        """Whether spans are recorded."""
        return self.telemetry or self.exports
