"""Tables read from files as people save them, and output that is written whole or not at all."""

from bayes_sens.files.read import read_table
from bayes_sens.files.write import check_writable, write_table, write_text

__all__ = ["check_writable", "read_table", "write_table", "write_text"]
