"""Logs as tables, one row a step. These modules import pandas, so they are loaded on demand."""

from rudder_gym._util.extras import require

require("pandas", extra="tables")
require("pyarrow", extra="tables")
