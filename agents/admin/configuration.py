"""Profiles and daily budgets, which staff edit in Django's standard forms."""

from typing import Any

from django import forms
from django.contrib import admin
from django.contrib.auth import get_user_model
from django.core.exceptions import ValidationError
from django.http import HttpRequest

from agents.admin import formatters, staff
from agents.admin.base import MatrixAdmin
from agents.core.registry import registry
from agents.models import DailyBudget, StoredProfile
from agents.providers import get_provider
from conversation.errors import MatrixError


class ProfileForm(forms.ModelForm):  # type: ignore[type-arg]
    """Validates a stored profile against the registry and the providers."""

    def clean_actors(self) -> list[str]:
        """Reject mounts that have no actor."""
        mounts: list[str] = self.cleaned_data["actors"]
        if unknown := [mount for mount in mounts if not registry.find(mount)]:
            raise ValidationError(f"No actor is mounted at {', '.join(unknown)}.")
        return mounts

    def clean_model(self) -> str:
        """Reject a model name that no provider accepts."""
        name: str = self.cleaned_data["model"]
        if name:
            try:
                get_provider(name)
            except MatrixError as error:
                raise ValidationError(error.message) from None
        return name


class ProfileAdmin(MatrixAdmin):
    """Edits stored profiles."""

    description = (
        "Ways to run an actor: prompt, model, memory scope and tools. One here wins over the same key in code."
    )
    add_label = "Add a profile"
    tenant_field = ""
    form = ProfileForm
    list_display = ["profile", "offered_by", "model_name", "memory_scope", "tools", "format"]
    search_fields = ["key"]
    search_help_text = "Search keys"
    fieldsets = [
        (None, {"fields": ["key", "actors"]}),
        ("What the model is given", {"fields": ["system_prompt", "memory_scope", "tools", "recent_events"]}),
        ("Model", {"fields": ["model", "format", "late_context"]}),
        ("Limits", {"fields": ["steps_per_turn", "tokens_per_turn"]}),
    ]

    # A profile applies in every tenant, so staff who are confined to one may only read it.
    def has_add_permission(self, request: HttpRequest) -> bool:
        """Deny tenant-confined staff, in addition to Django's check."""
        return super().has_add_permission(request) and not staff.is_confined(request)

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        """Deny tenant-confined staff, in addition to Django's check."""
        return super().has_change_permission(request) and not staff.is_confined(request)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        """Deny tenant-confined staff, in addition to Django's check."""
        return super().has_delete_permission(request) and not staff.is_confined(request)

    @admin.display(description="Profile")
    def profile(self, row: StoredProfile) -> str:
        """Render the key as a link to the profile."""
        return self.links.render_title(row, row.key)

    @admin.display(description="Added to")
    def offered_by(self, row: StoredProfile) -> str:
        """Render the mounts that offer the profile."""
        return formatters.render_code(", ".join(row.actors))

    @admin.display(description="Model")
    def model_name(self, row: StoredProfile) -> str:
        """Render the profile's model, or "the default"."""
        return formatters.render_code(row.model) or "the default"


class BudgetForm(forms.ModelForm):  # type: ignore[type-arg]
    """Edits a budget. If `confined_to` is set, it fixes the tenant and restricts the users to that tenant."""

    confined_to: str | None = None

    # A text input, because a select would list every user.
    user = forms.ModelChoiceField(
        get_user_model()._default_manager.all(),
        to_field_name=get_user_model().USERNAME_FIELD,
        required=False,
        widget=forms.TextInput,
        help_text="A user's name. Empty: each user who has no budget of their own.",
        error_messages={"invalid_choice": "There is no such user."},
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.initial["user"] = self.instance.user
        if self.confined_to is not None and "tenant" in self.fields:
            user: Any = self.fields["user"]
            user.queryset = user.queryset.filter(matrix_principals__tenant=self.confined_to)
            self.initial["tenant"], self.fields["tenant"].disabled = self.confined_to, True

    def clean(self) -> None:
        """Reject a second budget for the same tenant and user."""
        owner_fields = {name: self.cleaned_data.get(name) for name in ("tenant", "user")}
        if not self.errors and DailyBudget.objects.filter(**owner_fields).exclude(pk=self.instance.pk).exists():
            self.add_error("user", "They have a budget already. Change that one.")


class BudgetAdmin(MatrixAdmin):
    """Edits daily budgets."""

    description = (
        "What a person may spend in a UTC day. Their own budget wins over their tenant's, and that over the settings."
    )
    add_label = "Add a budget"
    tenant_field = "tenant"
    form = BudgetForm
    fields = ["user", "tenant", "tokens", "cost"]
    list_display = ["applies_to", "tenant_name", "token_limit", "cost_limit"]
    list_select_related = ["user"]
    search_fields = [f"user__{get_user_model().USERNAME_FIELD}"]
    search_help_text = "Search names"

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        """Return the form class, restricted to the tenant of confined staff."""
        form: Any = super().get_form(request, obj, change, **kwargs)  # a new class each time
        form.confined_to = staff.get_principal(request).tenant if staff.is_confined(request) else None
        return form

    @admin.display(description="Applies to")
    def applies_to(self, row: DailyBudget) -> str:
        """Render the username, or "Each user", as a link to the budget."""
        return self.links.render_title(row, row.user.get_username() if row.user else "Each user")

    @admin.display(description="Tenant")
    def tenant_name(self, row: DailyBudget) -> str:
        """Render the tenant."""
        return formatters.render_code(row.tenant)

    @admin.display(description="Tokens a day")
    def token_limit(self, row: DailyBudget) -> str:
        """Format the daily token limit. 0 means no limit."""
        return formatters.format_number(row.tokens) if row.tokens else "no limit"

    @admin.display(description="Cost a day")
    def cost_limit(self, row: DailyBudget) -> str:
        """Format the daily cost limit. 0 means no limit."""
        return formatters.format_cost(row.cost) if row.cost else "no limit"
