"""The per-process runtime: running turns, storing and delivering frames, heartbeats and telemetry."""
