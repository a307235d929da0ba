"""Which user a command acts as. Whoever can run commands can read the database anyway."""

from argparse import ArgumentParser

from django.contrib.auth import get_user_model
from django.core.management import CommandError

from conversation.models import Principal
from conversation.principals import find_user_by_name, principal_for


def add_user_arguments(parser: ArgumentParser) -> None:
    """Add the `--user` and `--tenant` options."""
    parser.add_argument("--user", metavar="NAME", help="Act as this user. The default is the first administrator.")
    add_tenant_argument(parser)


def add_tenant_argument(parser: ArgumentParser) -> None:
    """Add the `--tenant` option."""
    parser.add_argument("--tenant", default="", help="The tenant, if the project has them.")


def resolve_command_principal(name: str | None, tenant: str = "") -> Principal:
    """Return the principal of the user `name`, or of the first superuser if `name` is empty."""
    users = get_user_model()._default_manager.order_by("pk")
    user = find_user_by_name(name) if name else users.filter(is_superuser=True).first()
    if user is None:
        missing = f"There is no user {name!r}." if name else "There is no administrator yet, so name a --user."
        raise CommandError(f"{missing} `matrix token NAME --create` makes one.")
    if not user.is_active:
        raise CommandError(f"The user {user.get_username()!r} has been deactivated.")
    return principal_for(user, tenant)
