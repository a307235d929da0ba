"""The `matrix` command: Django's own, with the database started and migrated around it."""

import gc
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path

HELP = """\
usage: matrix COMMAND [options]

  serve        Run the site:                 matrix serve [--host H] [--port P]
  worker       Run turns and jobs, with no port
  chat         Chat in the terminal:         matrix chat [MOUNT]
  check_model  Test a model with Matrix:     matrix check_model [NAME]
  invoke       Send an op to an actor:       matrix invoke MOUNT OP [JSON] [--user NAME]
  token        Print a new API token:        matrix token NAME [--create] [--staff]
  import       Bring in chats or memories:   matrix import FILE --user NAME
  export       Write out a user's data:      matrix export --user NAME
  erase        Erase a user completely:      matrix erase NAME
  backup       Save the database to a file:  matrix backup FILE
  restore      Load a backup:                matrix restore FILE [--replace]

`matrix COMMAND --help` explains one. Django's commands work too: `matrix help` lists them all.
"""
COMMANDS_WITHOUT_DATABASE = {
    "check",
    "check_model",
    "collectstatic",
    "compilemessages",
    "diffsettings",
    "findstatic",
    "help",
    "makemessages",
    "startapp",
    "version",
}
COMMANDS_WITHOUT_MIGRATION = {
    "backup",
    "dbshell",
    "makemigrations",
    "migrate",
    "restore",
    "showmigrations",
    "sqlmigrate",
}


def main() -> None:
    """Run the command in `sys.argv`."""
    arguments = sys.argv[1:]
    if not arguments or arguments[0] in ("-h", "--help"):
        print(HELP, end="")
    elif arguments[0] == "--version":
        print(version("django-matrix-agents"))
    else:
        # Not DJANGO_SETTINGS_MODULE: left over from another project, it would get that one migrated.
        os.environ["DJANGO_SETTINGS_MODULE"] = os.environ.get("MATRIX_SETTINGS") or "matrix_site.settings"
        for signal_number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(signal_number) == signal.SIG_DFL:
                signal.signal(
                    signal_number, lambda number, _: sys.exit(128 + number)
                )  # Unwinds, so the database stops.
        gc.disable()  # Until Django is set up: importing makes many objects and no garbage.
        with _exit_on_operator_error():
            _run_command(arguments)


def _run_command(arguments: list[str]) -> None:
    import django
    from django.core.management import execute_from_command_line, get_commands
    from django.db import connection

    from agents.core.process_exit import register_exit_callback
    from matrix_site import database
    from matrix_site.embedded.sharing import open_embedded_database
    from matrix_site.environment import Environment

    # As under manage.py, MATRIX_ACTORS may name a module in the working directory. Last, so it shadows no package.
    sys.path.append(str(Path.cwd()))
    environment, command = Environment(), arguments[0]
    django.setup()
    gc.freeze()
    gc.enable()
    with ExitStack() as stack:
        register_exit_callback(stack.close)  # `serve` and `worker` may exit without unwinding
        if command in get_commands().keys() - COMMANDS_WITHOUT_DATABASE and not {"-h", "--help"} & set(arguments):
            if not environment.database_url:
                stack.enter_context(open_embedded_database(environment.home))
            stack.callback(connection.close_pool)  # type: ignore[attr-defined]
            if command in COMMANDS_WITHOUT_MIGRATION:
                database.connect().close()
            else:
                database.migrate_if_needed()
        execute_from_command_line(["matrix", *arguments])


@contextmanager
def _exit_on_operator_error() -> Iterator[None]:
    """Exit with one message and no traceback on an error that the operator can fix."""
    from django.core.exceptions import ImproperlyConfigured
    from pydantic import ValidationError
    from pydantic_settings import SettingsError

    from conversation.conf import Settings
    from conversation.errors import MatrixError

    try:
        yield
    except (MatrixError, ImproperlyConfigured) as error:
        sys.exit(f"matrix: {error}")
    except SettingsError as error:
        sys.exit(f"matrix: a MATRIX_ variable is not valid JSON: {error}")
    except ValidationError as error:
        if error.title not in {settings_class.__name__ for settings_class in Settings.__subclasses__()}:
            raise
        sys.exit(
            "\n".join(f"matrix: {_format_setting_error(detail['loc'], detail['msg'])}" for detail in error.errors())
        )
    except ModuleNotFoundError as error:
        if not (variable := _find_variable_for_module(error.name)):
            raise
        sys.exit(f"matrix: {variable}: no module {error.name} is installed or in the current directory.")
    except KeyboardInterrupt:
        sys.exit(130)


def _find_variable_for_module(module: str | None) -> str | None:
    for variable in ("MATRIX_ACTORS", "MATRIX_SETTINGS"):
        if any(f"{name.strip()}.".startswith(f"{module}.") for name in os.environ.get(variable, "").split(",")):
            return variable
    return None


def _format_setting_error(location: tuple[int | str, ...], message: str) -> str:
    message = message.removeprefix("Value error, ")
    if not location:
        return message
    name = str(location[0])
    return f"{name if name.isupper() else f'MATRIX_{name.upper()}'}: {message}"
