"""Forms for editing, sharing and querying memories."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django import forms

from agents.core.registry import registry
from conversation.errors import MatrixError
from conversation.text import KEY_LENGTH
from memory.models import URL_LENGTH
from memory.scopes import SCOPES

KEY_PATTERN = r"^[^\x00-\x1f\x7f]+$"


def _get_mount_choices() -> list[tuple[str, str]]:
    """Return every mount as a choice, with the promptable actors first."""
    return [(actor.mount, actor.mount) for actor in sorted(registry, key=lambda actor: not actor.promptable)]


class Form(forms.Form):
    """A form whose `tenant` field is removed unless `chooses_tenant` is true."""

    def __init__(self, *args: Any, chooses_tenant: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.label_suffix = ""
        if not chooses_tenant:
            self.fields.pop("tenant", None)

    @contextmanager
    def catch_errors(self) -> Iterator[None]:
        """Catch a MatrixError and add its message as a non-field error."""
        try:
            yield
        except MatrixError as error:
            self.add_error(None, error.message)


class EditForm(Form):
    """Edits a memory's content."""

    content = forms.CharField(widget=forms.Textarea({"rows": 5}))

    def clean_content(self) -> str:
        """Convert the browser's CRLF to LF, so that unchanged text does not create a version."""
        return str(self.cleaned_data["content"]).replace("\r\n", "\n")


class ShareForm(EditForm):
    """Adds a shared memory."""

    target = forms.ChoiceField(
        label="Actor", choices=_get_mount_choices, help_text="Every user of this actor recalls it."
    )
    tenant = forms.CharField(max_length=KEY_LENGTH, required=False)
    external_id = forms.RegexField(
        KEY_PATTERN,
        max_length=KEY_LENGTH,
        required=False,
        help_text="Your own id for it, such as a help article's. A known id updates that memory.",
    )
    source_url = forms.URLField(label="Source link", max_length=URL_LENGTH, required=False, assume_scheme="https")


class QueryForm(Form):
    """Describes a search to run as another user."""

    query = forms.CharField(widget=forms.TextInput({"placeholder": "What might they ask?"}))
    user = forms.CharField()
    tenant = forms.CharField(required=False)
    actor = forms.ChoiceField(choices=_get_mount_choices)
    scope = forms.ChoiceField(choices=[("", "as in a turn"), *((name, name) for name in SCOPES)], required=False)
    profile = forms.CharField(required=False, widget=forms.TextInput({"placeholder": "the actor's default"}))
    session = forms.CharField(label="Session id", required=False)
