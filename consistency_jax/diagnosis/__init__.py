"""Why a table falls short of a normal one."""
