"""Use cases shared by all interfaces: prompting, session controls, approval decisions, import and export."""
