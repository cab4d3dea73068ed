"""Tables read from files as people save them, and output that is written whole or not at all."""

from bayes_sens.files.labels import level
from bayes_sens.files.read import read_table
from bayes_sens.files.write import check_writable, write_table, write_text

__all__ = ["check_writable", "level", "read_table", "write_table", "write_text"]
